"""The dashboard on gNBs with options of their own: outages, tokens, read-only mode and ranks."""

import signal

import numpy as np
from dashboard_helpers import get_curves, get_view, wait_for_curves
from playwright.sync_api import expect

from harness import generate_channels, wait_until

TOKEN = "a+b/c+d=="
# Imported by every Python process that has its directory on PYTHONPATH.
EXTRA_METRIC = """
from csilink.metrics import table

metric = table.Metric(
    name="payload_bytes",
    column="payload_bytes",
    title="Payload bytes",
    from_slot=lambda reception, _: reception.bits / 8,
)
table.METRICS += (metric,)
table.PER_SLOT_METRICS += (metric,)
table.METRICS_BY_NAME[metric.name] = metric
"""


def test_outage_restart_and_read_only_mode(processes, page, tmp_path):
    page.expected_error = "net::ERR_"
    gnb = processes.start_gnb()
    page.goto(gnb.url)
    expect(page.locator("#command")).to_contain_text(f"csilink ue --gnb {gnb.grpc}")
    gnb.run_ue("idle", "--slots", 3, "--count", 2)
    expect(page.locator("#totals")).to_contain_text("Slots stored6")

    gnb.stop()
    page.get_by_role("link", name="idle-1").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 200
    expect(page.get_by_role("alert")).to_contain_text("unreachable")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    page.screenshot(path=tmp_path / "outage.png")
    page.get_by_role("link", name="idle-1").click()
    expect(page.locator("#cause")).to_contain_text("when the gNB answers again")
    expect(page.locator("#cell")).to_be_hidden()

    gnb.arguments = ("--read-only",)
    gnb.start()
    wait_for_curves(page, "timeline", ["idle-1"])
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_text("Read-only", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Delete run")).to_be_hidden()
    page.screenshot(path=tmp_path / "read-only.png")
    response = gnb.http.delete(f"/api/v1/ues/idle-1/runs/{get_view(page)['run']}")
    assert response.status_code == 403
    assert "read-only" in response.json()["detail"]


def test_run_that_awaits_its_ue_is_not_ended(processes, page):
    page.expected_error = "404"  # a killed gNB has not stored the latest matrices
    gnb = processes.start_gnb()
    ue = gnb.start_ue("car", "--interval", 50)
    wait_until(lambda: gnb.get_summary("car")["slots"])
    ue.send_signal(signal.SIGSTOP)
    gnb.stop(signal.SIGKILL)
    gnb.start()
    page.goto(f"{gnb.url}/#ue=car")
    delete_button = page.get_by_role("button", name="Delete run")
    expect(page.locator("#properties")).to_contain_text("reconnecting")
    expect(delete_button).to_be_disabled()
    assert gnb.http.delete(f"/api/v1/ues/car/runs/{get_view(page)['run']}").status_code == 409

    ue.send_signal(signal.SIGCONT)
    expect(page.locator("#properties")).to_contain_text("live")
    ue.terminate()
    page.on("dialog", lambda dialog: dialog.accept())
    delete_button.click()
    expect(page.get_by_text("No UEs yet")).to_be_visible()


def test_sign_in_with_token_and_after_it_changes(processes, page, tmp_path):
    page.expected_error = "net::ERR_|401"
    gnb = processes.start_gnb(CSILINK_TOKEN=TOKEN)
    page.goto(f"{gnb.url}/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(TOKEN)
    page.get_by_label("Apply credentials").click()
    page.get_by_role("button", name="Close").last.click()
    page.get_by_text("Get Cell").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")

    assert page.goto(f"{gnb.url}/#filter=x").status == 401
    expect(page.get_by_role("heading")).to_have_text("This gNB needs a token")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The token is wrong")).to_be_visible()
    page.screenshot(path=tmp_path / "sign-in.png")
    page.goto(f"{gnb.url}/?token={TOKEN}#filter=x")
    expect(page.locator("#state")).to_have_text("Live")
    assert page.url == f"{gnb.url}/#filter=x"

    gnb.stop()
    gnb.variables = {"CSILINK_TOKEN": "changed+token"}
    gnb.start()
    expect(page.get_by_role("alert")).to_contain_text("refuses this browser's token")
    page.screenshot(path=tmp_path / "token-changed.png")
    page.get_by_label("Token").fill("changed+token")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("Live")
    assert page.url == f"{gnb.url}/#filter=x"


def test_layers_antennas_stored_slots_and_a_new_metric(processes, page, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(EXTRA_METRIC)
    np.save(tmp_path / "h.npy", generate_channels("outdoor", 2, 8).swapaxes(0, 1))
    channel = ("--channel", "h.npy", "--axes", "slot,rx,delay,angle", "--slots", 8)
    gnb = processes.start_gnb("--store-csi", PYTHONPATH=tmp_path)
    gnb.run_ue("layers", *channel, "--codec", "etype2", "--rank", 2)
    gnb.run_ue("joint", *channel, "--codec", "ideal", "--joint-rx")
    slots = gnb.get_slots("layers")
    payload_bytes = [slot["payload_bits"] / 8 for slot in slots]

    page.goto(gnb.url)
    expected_mean = f"{np.mean(payload_bytes):.3f}"
    expect(page.locator("td[data-field=payload_bytes]").last).to_have_text(expected_mean)
    expect(page.locator("td[data-field=quantity]")).to_have_text(["joint channel", "precoder"])
    page.get_by_role("link", name="layers").click()
    layer_sgcs = gnb.get_json("ues/layers")["sgcs_by_layer"][1]
    expect(page.locator("#summary")).to_contain_text(f"SGCS of layer 2{layer_sgcs:.3f}")
    page.get_by_label("upper plot").select_option(label="SGCS of layer 2")
    page.get_by_label("lower plot").select_option(label="Payload bytes")

    def get_panel_values():
        return [c["y"] for axis in ("y", "y2") for c in get_curves(page, "timeline", axis).values()]

    expected_values = [[slot["sgcs_layer_2"] for slot in slots], payload_bytes]
    wait_until(lambda: get_panel_values() == expected_values)
    expect(page.locator("#percentiles")).to_contain_text("Payload bytes")
    assert gnb.http.get("/api/v1/ues/layers/slots.csv").text.split()[0].endswith(",payload_bytes")
    assert "csilink_payload_bytes_count 16" in gnb.http.get("/metrics").text

    for ue, label in (("layers", "Layer 2"), ("joint", "Rx antenna 2")):
        page.goto(f"{gnb.url}/#ue={ue}")
        expect(page.locator("#name")).to_have_text(ue)
        page.locator("#matrix-index").select_option(label=label)
        page.get_by_label("Slot of the heat maps").fill("3")
        page.keyboard.press("Enter")
        expect(page.locator("#maps-heading")).to_have_text("Power in slot 3")
        expected = gnb.get_json(f"ues/{ue}/heatmaps", slot=3, index=1)["truth"]
        assert page.locator("#truth").evaluate("node => node.data[0].z") == expected
        page.screenshot(path=tmp_path / f"{ue}.png", full_page=True)
