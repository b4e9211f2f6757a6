// Renders the view that the URL names, and updates it on each server-sent event.

import { HttpError, NetworkError, Snapshot } from "./api.js";
import { cellPage, emptyPage } from "./cell.js";
import { watchCell } from "./connection.js";
import { findByKey, getElement, setText } from "./dom.js";
import { uePage } from "./ue.js";
import { getView, makeLink } from "./view.js";

const PAGE_IDS = ["empty", "cell", "ue", "unavailable"];
const IDLE_UPDATE_PERIOD = 15; // in events; a run's state can change while the cell's summary does not

const state = {
  cell: null, // the latest event
  snapshot: null, // the data on display
  renderedView: null, // the fragment on display
  isPaused: false,
  isConnected: false,
  connectionError: null,
  hasDisconnected: false, // since the snapshot was taken, so the database may be another one
  hasRenderError: false,
  isPointerDown: false,
  eventCount: 0, // since the snapshot was taken
};
const queue = { isRunning: false, needsRender: false, needsNewData: false };
const shown = { pageId: null, ueId: null, cellScrollY: 0, width: innerWidth };

function describeConnection() {
  const error = state.connectionError;
  if (state.isConnected) {
    const label = state.isPaused ? "Paused" : state.cell.read_only ? "Connected" : "Live";
    return { label, message: state.cell.problem };
  }
  if (error?.status === 401) {
    return { label: "Signed out", message: "The gNB refuses this browser's token. Enter its current token." };
  }
  if (error instanceof HttpError) return { label: "Refused", message: `The gNB answered: ${error.message}` };
  if (!error) return { label: "Connecting", message: null };
  return { label: "Disconnected", message: "The gNB is unreachable. This page resumes when it is back." };
}

function showStatus() {
  const { label, message } = describeConnection();
  setText(getElement("state"), label);
  setText(getElement("alert"), message);
  getElement("banner").hidden = !message;
  getElement("sign-in").hidden = state.connectionError?.status !== 401;
  getElement("read-only").hidden = !state.cell?.read_only;
}

/** Show one page. Return a function that sets the scroll position and focus once it is filled. */
function switchPage(pageId) {
  const previous = { ...shown };
  if (previous.pageId === "cell") shown.cellScrollY = scrollY;
  shown.pageId = pageId;
  shown.ueId = getView().get("ue");
  for (const id of PAGE_IDS) getElement(id).hidden = id !== pageId;
  return () => {
    if (previous.pageId === null || (previous.pageId === pageId && previous.ueId === shown.ueId)) return;
    const section = getElement(pageId);
    const ueLink = pageId === "cell" ? findByKey(section, `ue ${previous.ueId}`) : null;
    scrollTo(0, ueLink ? shown.cellScrollY : 0);
    (ueLink ?? section.querySelector("h1")).focus();
  };
}

function showRenderError(error) {
  const isRequestError = error instanceof HttpError || error instanceof NetworkError;
  if (!isRequestError) reportError(error);
  const isOutage = error instanceof NetworkError || error.status === 401;
  // During an outage, the last data stay on display, but never under the URL of another view.
  if (isOutage && state.renderedView === String(getView())) return;
  state.renderedView = null;
  setText(getElement("cause"), isOutage ? "It loads when the gNB answers again." : error.message);
  switchPage("unavailable")();
}

async function renderView(needsNewData) {
  const view = getView();
  const isFrozen = () => state.snapshot !== null && (state.isPaused || !state.isConnected);
  const isNewData = state.snapshot === null || (needsNewData && !isFrozen());
  const reusable = state.hasDisconnected ? null : state.snapshot;
  const snapshot = isNewData ? new Snapshot(state.cell, reusable) : state.snapshot;
  const page = view.has("ue") ? uePage : snapshot.cell.ues ? cellPage : emptyPage;
  document.title = view.has("ue") ? `${view.get("ue")} · csilink` : "csilink";
  for (const link of document.querySelectorAll(".cell-link")) link.href = makeLink();
  try {
    const data = await page.load(snapshot);
    if (String(view) !== String(getView())) return;
    const isLiveUpdate = isNewData && state.renderedView === String(view);
    if (isLiveUpdate && (isFrozen() || state.isPointerDown)) return;
    state.snapshot = snapshot;
    if (isNewData) Object.assign(state, { hasDisconnected: false, eventCount: 0 });
    const restoreFocus = switchPage(page.id);
    const plotsDrawn = page.show(data, snapshot.cell); // all but the plots is done on return
    state.renderedView = String(getView());
    restoreFocus();
    await plotsDrawn;
    state.hasRenderError = false;
  } catch (error) {
    state.hasRenderError = true;
    if (String(view) === String(getView())) showRenderError(error);
  }
}

/** At most one render runs at a time, so a slow tab sends fewer requests. */
async function requestRender({ needsNewData = false } = {}) {
  queue.needsRender = true;
  queue.needsNewData ||= needsNewData;
  if (queue.isRunning || !state.cell) return;
  queue.isRunning = true;
  while (queue.needsRender) {
    const request = { ...queue };
    queue.needsRender = false;
    queue.needsNewData = false;
    await renderView(request.needsNewData);
  }
  queue.isRunning = false;
}

function handleCell(cell) {
  Object.assign(state, { cell, isConnected: true, connectionError: null });
  state.eventCount += 1;
  showStatus();
  if (state.snapshot === null || state.hasRenderError) {
    requestRender({ needsNewData: true });
    return;
  }
  const hasChanged = JSON.stringify(cell) !== JSON.stringify(state.snapshot.cell);
  const page = getView().has("ue") ? uePage : cellPage;
  const period = hasChanged ? page.getUpdatePeriod(cell) : IDLE_UPDATE_PERIOD;
  const isDue = state.hasDisconnected || state.eventCount >= period;
  if (isDue && !state.isPaused && !state.isPointerDown) requestRender({ needsNewData: true });
}

/** `error` is null while the cause is not yet known. */
function handleConnectionError(error) {
  state.isConnected = false;
  state.hasDisconnected = true;
  state.connectionError = error ?? state.connectionError;
  showStatus();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  getElement("theme").textContent = theme === "dark" ? "Light" : "Dark";
  requestRender();
}

getElement("pause").onclick = ({ target }) => {
  state.isPaused = !state.isPaused;
  target.textContent = state.isPaused ? "Resume" : "Pause";
  showStatus();
  if (!state.isPaused) requestRender({ needsNewData: true });
};
getElement("theme").onclick = () => {
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(localStorage.theme);
};
history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  const isOtherPage = getView().get("ue") !== shown.ueId;
  requestRender({ needsNewData: isOtherPage });
});
// Only the width matters. A phone changes the height while it scrolls.
addEventListener("resize", () => {
  if (innerWidth !== shown.width) requestRender();
  shown.width = innerWidth;
});
// A deletion must show on a paused page too.
addEventListener("rundeleted", ({ detail: cell }) => {
  Object.assign(state, { cell, snapshot: null });
  requestRender();
});
// An update would cancel a drag in a plot, or move a row from under a click.
addEventListener("pointerdown", ({ button }) => (state.isPointerDown = button === 0));
addEventListener("pointermove", ({ buttons }) => (state.isPointerDown &&= buttons !== 0));
for (const type of ["pointerup", "pointercancel", "blur", "change", "keyup"]) {
  addEventListener(type, () => (state.isPointerDown = false));
}
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
watchCell(handleCell, handleConnectionError);
