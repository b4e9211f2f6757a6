"""Reading what the dashboard has drawn."""

from itertools import combinations
from urllib.parse import parse_qsl, urlsplit

from harness import wait_until


def get_view(page):
    """Return the fields of the URL's fragment."""
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def get_curves(page, plot_id, axis="y"):
    """Return the x, y and colour of each run's line in one panel of a timeline, by ID@RUN."""
    traces = page.evaluate(f"document.getElementById('{plot_id}').data ?? []")
    return {
        trace["name"]: {"x": trace["x"], "y": trace["y"], "color": trace["line"]["color"]}
        for trace in traces
        if "name" in trace and trace["yaxis"] == axis
    }


def wait_for_curves(page, plot_id, ue_ids):
    """Wait until a timeline shows exactly these UEs, and return its upper panel's curves."""

    def has_expected_curves():
        return [name.partition("@")[0] for name in get_curves(page, plot_id)] == ue_ids

    wait_until(has_expected_curves)
    return get_curves(page, plot_id)


def get_boxes(page, selector):
    """Return the boxes of visible matches. It is atomic, since updates replace plot elements."""
    script = "s => [...document.querySelectorAll(s)].map(n => n.getBoundingClientRect().toJSON())"
    return [box for box in page.evaluate(script, selector) if box["width"]]


def assert_inside_viewport_width(page, selector):
    boxes = get_boxes(page, selector)
    assert boxes
    width = page.viewport_size["width"]
    assert [box for box in boxes if box["left"] < 0 or box["right"] > width] == []


def assert_readable_x_axis(page, plot_id):
    """Assert that the axis has at least two numbers, and that none overlap."""
    boxes = wait_until(lambda: get_boxes(page, f"#{plot_id} .xtick text"))
    assert len(boxes) >= 2, boxes
    for first, second in combinations(boxes, 2):
        assert first["right"] < second["left"] or second["right"] < first["left"], boxes


def get_plot_point(page, plot_id, fraction):
    """Return the viewport position at `fraction` of the width of a plot's upper panel."""
    area = page.locator(f"#{plot_id} .nsewdrag").first
    page.locator(f"#{plot_id}").evaluate("node => node.scrollIntoView({block: 'center'})")
    box = area.bounding_box()
    return box["x"] + fraction * box["width"], box["y"] + box["height"] / 2
