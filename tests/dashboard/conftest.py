"""A real Chromium. Tests leave their screenshots in their `tmp_path`."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)

# Neither is needed without a window, and both take seconds of CPU time in each new context.
CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"]
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {
    "viewport": {"width": 390, "height": 700},
    "has_touch": True,
    "is_mobile": True,
    "color_scheme": "dark",
}


@pytest.fixture(scope="module")
def browser():
    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, paths), None)
    if not path and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="module")
def desktop_context(browser):
    """Tests share it, and with it the cached copy of Plotly."""
    return browser.new_context(**DESKTOP)


def open_page(context):
    """Yield a page that must log no error and send no request to another host.

    A test that provokes failed requests sets `page.expected_error` to a pattern of their messages.
    """
    page = context.new_page()
    page.set_default_timeout(TIMEOUT_MS)
    page.expected_error = None
    errors = []
    urls = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    pattern = page.expected_error
    assert [error for error in errors if not (pattern and re.search(pattern, error))] == []
    assert [url for url in urls if not re.match(r"http://127\.0\.0\.1:|data:|blob:", url)] == []


@pytest.fixture
def page(desktop_context):
    yield from open_page(desktop_context)


@pytest.fixture
def phone(browser):
    yield from open_page(browser.new_context(**PHONE))
