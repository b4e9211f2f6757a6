"""The dashboard in a real Chromium, on a cell of 60 UEs with three codecs and three more UEs."""

import re

import pytest
from dashboard_helpers import (
    assert_inside_viewport_width,
    assert_readable_x_axis,
    get_boxes,
    get_curves,
    get_plot_point,
    get_view,
    wait_for_curves,
)
from playwright.sync_api import expect

from harness import wait_until

LOSSY_SLOT_COUNT = 1300


@pytest.fixture(scope="module")
def cell(gnb):
    for codec in ("conditional", "etype2", "markovnet"):
        gnb.run_ue(codec, "--count", 20, "--slots", 6, "--codec", codec)
    gnb.run_ue("lossy", "--slots", 10, "--codec", "type1", "--no-truth")
    gnb.run_ue("lossy", "--slots", LOSSY_SLOT_COUNT, "--loss", 0.1, "--recovery", "retransmit")
    gnb.start_ue("alive", "--interval", 200)
    wait_until(lambda: gnb.get_summary("alive")["slots"])
    return gnb


def get_range_inputs(page):
    return [int(page.get_by_label(name).input_value()) for name in ("First slot", "Last slot")]


def drag_timeline(page, from_fraction, to_fraction):
    page.mouse.move(*get_plot_point(page, "timeline", from_fraction))
    page.mouse.down()
    page.mouse.move(*get_plot_point(page, "timeline", to_fraction), steps=3)
    page.mouse.up()


def wait_for_update(page, selector):
    """Wait until live data have changed the element's text."""
    element = page.locator(selector)
    expect(element).not_to_have_text(element.text_content())


def test_table_sorts_filters_and_pages(cell, page, tmp_path):
    page.goto(cell.url)
    rows = page.locator("#ues tbody tr")
    expect(page.locator("#totals")).to_contain_text("1 of 62")
    expect(page.locator("#totals")).to_contain_text("wall clock")
    expect(rows).to_have_count(50)
    summary = cell.get_json("ues/etype2-0")
    row = rows.filter(has=page.get_by_role("link", name="etype2-0"))
    expected_texts = {
        "quantity": "precoder",
        "uci_bits": f"{summary['uci_bits']:.1f}",
        "most_bits": str(summary["most_bits"]),
        "nmse_db": "\N{EN DASH}",
    }
    for field, text in expected_texts.items():
        expect(row.locator(f"[data-field={field}]")).to_have_text(text)
    for quantity in ("channel", "precoder"):
        assert_readable_x_axis(page, f"tradeoff-{quantity}")
    page.screenshot(path=tmp_path / "cell.png", full_page=True)

    page.get_by_role("button", name="Next").click()
    expect(rows).to_have_count(12)
    for order in ("ascending", "descending"):
        page.get_by_role("button", name="Slots").click()
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", order)
    expect(rows.first).to_contain_text("lossy")
    page.get_by_label("Filter the UEs").fill("markovnet")
    expect(rows).to_have_count(20)
    assert_readable_x_axis(page, "tradeoff-channel")  # all points have the same payload

    page.get_by_role("link", name="markovnet-19").click()
    expect(page.locator("#name")).to_have_text("markovnet-19")
    wait_until(lambda: page.evaluate("scrollY") == 0)
    page.reload()
    page.get_by_role("link", name="Cell", exact=True).click()
    expect(rows).to_have_count(20)
    expect(page.get_by_label("Filter the UEs")).to_have_value("markovnet")


def test_phone_shows_mixed_cell_and_scrolls_over_plots(cell, phone, tmp_path):
    phone.goto(cell.url)
    for plot_id in ("recent", "tradeoff-channel", "tradeoff-precoder"):
        assert_readable_x_axis(phone, plot_id)
    assert_inside_viewport_width(phone, "#ues :is(th, td), .legend-button span, .plot")
    expect(phone.locator("#ues td[data-field=sgcs]").first).to_be_visible()
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    expect(phone.locator("body")).to_have_css("background-color", "rgb(16, 21, 27)")
    clip = {"x": 0, "y": 0, "width": 390, "height": 2300}
    phone.screenshot(path=tmp_path / "cell.png", full_page=True, clip=clip)

    session = phone.context.new_cdp_session(phone)

    def assert_swipe_scrolls(plot_id):
        x, y = get_plot_point(phone, plot_id, 0.5)
        offset = phone.evaluate("scrollY")
        for kind, distance in [("touchStart", 0), *(("touchMove", d) for d in (30, 60, 90))]:
            points = [{"x": x, "y": y - distance}]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        wait_until(lambda: phone.evaluate("scrollY") > offset + 40, 10)
        session.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})

    for plot_id in ("recent", "tradeoff-precoder"):
        assert_swipe_scrolls(plot_id)
    box = get_boxes(phone, "#tradeoff-precoder .point")[0]
    phone.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(phone.locator("#name")).to_contain_text("etype2-")
    expect(phone.locator("#maps .heatmaplayer image")).to_have_count(3)
    wait_until(lambda: phone.evaluate("scrollY") == 0)
    assert_inside_viewport_width(phone, "#ue :is(th, td, select, button, .plot)")
    phone.screenshot(path=tmp_path / "ue.png", full_page=True)
    for plot_id in ("timeline", "truth"):
        assert_swipe_scrolls(plot_id)
    assert "start" not in get_view(phone)


def test_keyboard_reaches_ue_and_comparison_without_losing_focus(cell, page, tmp_path):
    page.goto(cell.url)
    next_button = page.get_by_role("button", name="Next")
    next_button.press("Enter")
    expect(page.locator("#ues tbody tr")).to_have_count(12)
    expect(next_button).to_be_focused()
    sort_button = page.get_by_role("button", name="Slots")
    for order in ("ascending", "descending"):
        sort_button.press("Enter")
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", order)
        expect(sort_button).to_be_focused()
    link = page.get_by_role("link", name="alive")
    link.focus()
    wait_for_update(page, "#ues tbody")
    page.keyboard.press("Enter")
    expect(page.locator("#ue h1")).to_be_focused()

    compare = page.get_by_label("Compare with")
    compare.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    wait_for_update(page, "#summary")
    assert "with" not in get_view(page)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    wait_for_curves(page, "timeline", ["alive", "conditional-1"])
    for _ in range(3):  # both legend entries, and then Remove
        page.keyboard.press("Tab")
    page.screenshot(path=tmp_path / "ue.png")
    page.keyboard.press("Enter")
    wait_for_curves(page, "timeline", ["alive"])
    expect(compare).to_be_focused()

    page.get_by_role("link", name="Cell", exact=True).press("Enter")
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


def test_zoom_updates_url_inputs_and_csv(cell, page, tmp_path):
    whole_run = [0, LOSSY_SLOT_COUNT - 1]
    page.goto(f"{cell.url}/#ue=lossy&start=100&end=200")
    [curve] = wait_for_curves(page, "timeline", ["lossy"]).values()
    assert curve["y"] == [slot["nmse_db"] for slot in cell.get_slots("lossy", start=100, end=200)]
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    run = cell.get_json("ues/lossy")["run"]
    assert download.value.suggested_filename == f"lossy-run{run}-slots100-199.csv"

    drag_timeline(page, 0.4, 0.6)
    wait_until(lambda: get_range_inputs(page)[0] in range(138, 142))
    assert get_view(page)["start"] == str(get_range_inputs(page)[0])
    page.mouse.dblclick(*get_plot_point(page, "timeline", 0.5))
    expect(page.locator("#thinning")).to_contain_text("mean of up to 3 slots")
    assert get_range_inputs(page) == whole_run
    expect(page.locator("#timeline .xtick").last).to_contain_text("1,200")
    marker_counts = "node => node.data.filter(t => t.yaxis == 'y3').map(t => t.x.length)"
    assert all(page.locator("#timeline").evaluate(marker_counts))
    page.evaluate("scrollTo(0, 0)")
    page.screenshot(path=tmp_path / "ue.png", full_page=True)

    page.get_by_label("First slot").fill("3")
    page.get_by_label("Last slot").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("#percentiles-heading")).to_have_text("Percentiles of slots 3 to 7")
    page.go_back()  # with the cursor still in an input
    wait_until(lambda: get_range_inputs(page) == whole_run)
    page.go_forward()
    wait_until(lambda: get_range_inputs(page) == [3, 7])
    page.get_by_role("button", name="Whole run").click()
    wait_until(lambda: get_range_inputs(page) == whole_run)


def test_url_names_its_runs_and_comparison_follows_the_cell(cell, page):
    page.expected_error = "404"
    cell.run_ue("pair", "--count", 2, "--slots", 3)
    first_run, other_run = (cell.get_json(f"ues/pair-{index}")["run"] for index in range(2))
    page.goto(f"{cell.url}/#ue=pair-0&with=pair-1")
    curves = wait_for_curves(page, "timeline", ["pair-0", "pair-1"])
    assert get_view(page) == {"ue": "pair-0", "run": str(first_run), "with": f"pair-1@{other_run}"}

    cell.run_ue("pair", "--count", 2, "--slots", 5, "--codec", "type1")
    newer_key = f"pair-1@{cell.get_json('ues/pair-1')['run']}"
    compare = page.get_by_label("Compare with")
    expect(compare.locator(f"[value='{newer_key}']")).to_have_count(1)
    page.reload()
    assert wait_for_curves(page, "timeline", ["pair-0", "pair-1"]) == curves
    expect(page.get_by_role("link", name="newer run")).to_be_visible()

    compare.select_option(newer_key)
    page.get_by_role("button", name="Add").click()
    legend = page.locator("#timeline-legend")
    expect(legend).to_contain_text("no NMSE to plot")
    cell.http.delete(f"/api/v1/ues/pair-1/runs/{other_run}").raise_for_status()
    expect(legend).to_contain_text(f"not drawn: there is no run {other_run}")

    for ue in ("pair-0", "pair-1"):
        for run in cell.get_json(f"ues/{ue}/runs")["runs"]:
            cell.http.delete(f"/api/v1/ues/{ue}/runs/{run['run']}").raise_for_status()
    expect(page.locator("#cause")).to_contain_text("there is no")


def test_hidden_curves_stay_hidden_and_colors_identify_runs(cell, page):
    page.goto(cell.url)
    ue_ids = ["alive", "conditional-0", "conditional-1", "conditional-2"]
    colors = {key: c["color"] for key, c in wait_for_curves(page, "recent", ue_ids).items()}
    assert len(set(colors.values())) == 4
    assert_readable_x_axis(page, "tradeoff-channel")
    [points] = page.locator("#tradeoff-channel").evaluate("node => node.data")
    keys = [f"{ue}@{run}" for ue, run in points["customdata"]]
    point_colors = zip(keys, points["marker"]["color"], strict=True)
    assert {key: color for key, color in point_colors if color in colors.values()} == colors

    page.get_by_role("button", name="conditional-0, run").click()
    page.get_by_role("button", name=re.compile("^markovnet")).click()
    for _ in range(2):
        wait_for_update(page, "#ues tbody")
    del colors[next(key for key in colors if key.startswith("conditional-0@"))]
    assert {key: curve["color"] for key, curve in get_curves(page, "recent").items()} == colors
    expect(page.locator("#tradeoff-channel .point")).to_have_count(22)

    page.get_by_role("link", name="conditional-2", exact=True).click()
    [(key, curve)] = wait_for_curves(page, "timeline", ["conditional-2"]).items()
    assert curve["color"] == colors[key]


def test_pause_freezes_data_through_sorting_and_filtering(cell, page):
    page.goto(cell.url)
    slot_count = page.locator("tr:has(a:text-is('alive')) [data-field=slots]")
    expect(slot_count).to_be_visible()
    page.get_by_role("button", name="Pause").click()
    paused_text = slot_count.text_content()
    paused_count = int(paused_text.replace(",", ""))
    wait_until(lambda: cell.get_summary("alive")["slots"] > paused_count + 10)
    page.get_by_label("Filter the UEs").fill("alive")
    page.get_by_role("button", name="Slots").click()
    expect(page.locator("th[aria-sort]")).to_contain_text("Slots")
    assert slot_count.text_content() == paused_text
    [curve] = wait_for_curves(page, "recent", ["alive"]).values()
    assert curve["x"][-1] < paused_count
    page.get_by_role("link", name="alive", exact=True).click()
    slot_tile = page.locator("#summary dd").first
    expect(slot_tile).to_have_text(paused_text)
    page.get_by_role("button", name="Resume").click()
    expect(slot_tile).not_to_have_text(paused_text)


def test_unavailable_data_is_explained_as_text(cell, page):
    page.expected_error = "404"
    page.goto(f"{cell.url}/#ue=<img src=x>")
    expect(page.locator("#cause")).to_have_text("there is no UE '<img src=x>'")
    page.goto(f"{cell.url}/#ue=lossy&slot=3")
    expect(page.locator("#maps-error")).to_contain_text("--store-csi")
    page.get_by_role("button", name="Latest").click()
    expect(page.locator("#maps-heading")).to_have_text(f"Power in slot {LOSSY_SLOT_COUNT - 1:,}")
    page.get_by_label("Run", exact=True).select_option(index=1)
    expect(page.locator("#properties")).to_contain_text("sends no ground truth")
    expect(page.locator("#maps .plot:visible")).to_have_count(1)
