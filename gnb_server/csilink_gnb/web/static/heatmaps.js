// The UE view's heat maps, of one slot and of one receive antenna or layer.

import { catchRejection, getUePath, makeUrl } from "./api.js";
import { bindForm, createOption, getElement, setText, updateOptions } from "./dom.js";
import { formatNumber } from "./format.js";
import { drawPlot, escapeLabel, makeAxis } from "./plots.js";
import { getView, navigate } from "./view.js";

const TITLES = { truth: "Ground truth", reconstruction: "gNB's reconstruction", error: "Error" };
const AXIS_LABELS = { rx: "Rx antenna", layer: "Layer" };
const MIN_POWER_DB = -45;

const slotForm = getElement("slot-form");
const showSlot = bindForm(slotForm);

/** Resolve to the heat maps, or to {rejection} if the gNB does not have that slot. */
export function loadHeatMaps(snapshot, summary) {
  const slot = getView().get("slot");
  const query = { run: summary.run, slot, index: getView().get("index") };
  const version = slot === null ? `${summary.next_slot} ${summary.state}` : "constant";
  return catchRejection(snapshot.getJson(`${getUePath(summary.id)}/heatmaps`, query, version));
}

function showControls(maps, summary) {
  const slot = getView().get("slot");
  showSlot(`${summary.run} ${slot}`, { slot: slot ?? maps.slot ?? "" });
  const select = getElement("matrix-index");
  select.hidden = summary.shape.length < 3;
  if (!select.hidden) {
    const label = AXIS_LABELS[summary.axes[0]];
    const options = Array.from({ length: summary.shape[0] }, (_, index) => createOption(index, `${label} ${index + 1}`));
    select.ariaLabel = label;
    updateOptions(select, options, getView().get("index") ?? 0);
  }
  const link = getElement("npy");
  link.hidden = Boolean(maps.rejection);
  link.href = makeUrl(`${getUePath(summary.id)}/reconstruction.npy`, { run: summary.run, slot });
}

function drawHeatMap(maps, name) {
  const [rowStep, columnStep] = maps.cell;
  const [rowAxis, columnAxis] = maps.axes.map((axis) => `${escapeLabel(axis)} index`);
  const trace = {
    type: "heatmap",
    z: maps[name],
    dy: rowStep,
    dx: columnStep,
    colorscale: "Viridis",
    zmin: MIN_POWER_DB,
    zmax: 0,
    colorbar: { title: { text: "dB" }, thickness: 10, outlinewidth: 0 },
    hovertemplate: "(%{y}, %{x}): %{z} dB<extra></extra>",
  };
  return drawPlot(getElement(name), [trace], {
    title: { text: TITLES[name], font: { size: 13 } },
    margin: { l: 10, r: 10, t: 30, b: 10 },
    xaxis: makeAxis(columnAxis),
    yaxis: makeAxis(rowAxis, { autorange: "reversed" }),
  });
}

export function showHeatMaps(maps, summary) {
  showControls(maps, summary);
  setText(getElement("maps-heading"), maps.rejection ? "Power" : `Power in slot ${formatNumber(maps.slot)}`);
  setText(getElement("maps-error"), maps.rejection && `No heat maps: ${maps.rejection}.`);
  const names = Object.keys(TITLES);
  for (const name of names) getElement(name).hidden = maps[name] === null || Boolean(maps.rejection);
  return Promise.all(names.filter((name) => !getElement(name).hidden).map((name) => drawHeatMap(maps, name)));
}

slotForm.onsubmit = () => navigate({ slot: slotForm.elements.slot.valueAsNumber });
slotForm.onreset = () => navigate({ slot: null });
getElement("matrix-index").onchange = ({ target }) => navigate({ index: target.value }, { replace: true });
