// The runs that the UE view lays over its own. The URL names each as `with=ID@RUN`.

import { catchRejection, getUePath } from "./api.js";
import { COLOR_COUNT } from "./colors.js";
import { createElement, createOption, getElement, isDisabled, setDisabled, updateChildren, updateOptions } from "./dom.js";
import { describeRun } from "./format.js";
import { createWarning } from "./legend.js";
import { createRunLegend } from "./timeline.js";
import { getRunKey, getView, navigate } from "./view.js";

const MAX_OVERLAY_COUNT = COLOR_COUNT - 1;

/** Resolve to a list of {key, summary, series}, or {key, rejection} for a run that cannot be drawn. */
export function loadOverlays(snapshot, query) {
  const loadRun = async (key) => {
    const [id, run] = key.split("@");
    const summary = await snapshot.getJson(getUePath(id), { run });
    return { key: getRunKey(summary), summary, series: await snapshot.getSeries(summary, query) };
  };
  const loadOverlay = async (key, index) => {
    if (index >= MAX_OVERLAY_COUNT) return { key, rejection: `the limit is ${MAX_OVERLAY_COUNT} runs` };
    return { key, ...(await catchRejection(loadRun(key))) };
  };
  return Promise.all([...new Set(getView().getAll("with"))].map(loadOverlay));
}

function createRemoveButton(key) {
  const removeOverlay = () => {
    getElement("compare").focus({ preventScroll: true });
    const keepOthers = (name) => getView().getAll(name).filter((other) => other !== key);
    navigate({ with: keepOthers("with"), hide: keepOthers("hide") });
  };
  return createElement("button", { onclick: removeOverlay, ariaLabel: `Remove ${key}`, data: { key: `remove ${key}` } }, "Remove");
}

/** Show the timeline's legend, and offer the `candidates` that are not drawn yet. */
export function showComparison(mainRun, overlays, candidates, metrics) {
  const createEntry = (overlay) => {
    const { key, rejection } = overlay;
    if (!rejection) return createRunLegend(overlay, metrics, createRemoveButton(key));
    return createElement("li", {}, key, createWarning(`not drawn: ${rejection}`), createRemoveButton(key));
  };
  updateChildren(getElement("timeline-legend"), [createRunLegend(mainRun, metrics), ...overlays.map(createEntry)]);

  const usedKeys = new Set([mainRun, ...overlays].map(({ key }) => key));
  const summaries = new Map(candidates.map((summary) => [getRunKey(summary), summary]));
  const options = [...summaries]
    .filter(([key]) => !usedKeys.has(key))
    .map(([key, summary]) => createOption(key, describeRun(summary)));
  const isFull = overlays.length >= MAX_OVERLAY_COUNT;
  updateOptions(getElement("compare"), [createOption("", isFull ? "Remove a run first" : "Compare with…"), ...(isFull ? [] : options)]);
  updateAddButton();
}

function updateAddButton() {
  setDisabled(getElement("add"), !getElement("compare").value);
}

// Choosing an entry adds nothing, since arrow keys change a closed <select> at each step.
getElement("compare").onchange = updateAddButton;
getElement("add").onclick = ({ target }) => {
  if (isDisabled(target)) return;
  navigate({ with: [...new Set([...getView().getAll("with"), getElement("compare").value])] });
};
