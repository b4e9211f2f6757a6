// The UE view: one run in detail, with others laid over it.

import { getUePath, makeUrl, requestJson } from "./api.js";
import { assignColors } from "./colors.js";
import { loadOverlays, showComparison } from "./compare.js";
import { bindForm, createElement, createOption, getElement, isDisabled, setDisabled, setText } from "./dom.js";
import { updateChildren, updateDefinitions, updateOptions } from "./dom.js";
import { QUANTITY_LABELS, STATE_LABELS, formatMetric, formatNumber } from "./format.js";
import { getAccuracyMetricName, getLabel, getMetricValue, getTitle } from "./format.js";
import { loadHeatMaps, showHeatMaps } from "./heatmaps.js";
import { drawTimeline } from "./timeline.js";
import { getRunKey, getView, makeLink, makeRunLink, navigate, replaceFields } from "./view.js";

const MAX_PERCENTILE_SLOTS = 10_000; // of a longer range, the page ranks the last ones
const PANEL_FIELDS = ["metric", "lower_metric"]; // of the view, and the ids of their <select>s
const SLOTS_PER_SECOND = 3000; // limits the gNB's work for one page, which ranks slots in each update

const rangeForm = getElement("range-form");
const showRange = bindForm(rangeForm);
let rankedSlotCount = 0;

/** Return the metrics of the upper and the lower panel. */
function choosePlottedMetrics(metrics, summary) {
  const defaultNames = [getAccuracyMetricName(summary.quantity), "payload_bits"];
  return PANEL_FIELDS.map((field, panel) => {
    const requested = metrics.get(getView().get(field));
    return requested?.is_per_slot ? requested : metrics.get(defaultNames[panel]);
  });
}

/** Return the metrics that a run has. With one layer, that layer's SGCS would repeat the mean. */
function findMetricsOfRun(metrics, summary) {
  const hasLayers = summary.axes[0] === "layer";
  return [...metrics.values()].filter(
    (metric) => getMetricValue(summary, metric) != null && (metric.layer === null || hasLayers),
  );
}

async function load(snapshot) {
  const view = getView();
  const path = getUePath(view.get("ue"));
  const [metrics, summary, ownRuns, latestRuns] = await Promise.all([
    snapshot.getMetrics(),
    snapshot.getJson(path, { run: view.get("run") }),
    snapshot.getAllPages(`${path}/runs`, "runs", snapshot.runListVersion),
    snapshot.getAllPages("ues", "ues", snapshot.runListVersion),
  ]);
  const range = { start: view.get("start"), end: view.get("end") };
  const plottedMetrics = choosePlottedMetrics(metrics, summary);
  const seriesQuery = { ...range, metric: plottedMetrics.map(({ name }) => name) };
  const series = await snapshot.getSeries(summary, seriesQuery);

  const end = Math.min(range.end ?? Infinity, summary.next_slot);
  const rankedRange = { start: Math.min(Math.max(range.start ?? 0, end - MAX_PERCENTILE_SLOTS), end), end };
  const [overlays, percentiles, maps] = await Promise.all([
    loadOverlays(snapshot, seriesQuery),
    snapshot.getJson(`${path}/percentiles`, { run: summary.run, ...rankedRange }, "constant"),
    loadHeatMaps(snapshot, summary),
  ]);
  return { metrics, plottedMetrics, summary, series, ownRuns, latestRuns, overlays, range, rankedRange, percentiles, maps };
}

async function deleteRun(summary) {
  if (!confirm(`Delete run ${summary.run} of ${summary.id}, with its ${formatNumber(summary.slots)} slots?`)) return;
  try {
    await requestJson(makeUrl(`${getUePath(summary.id)}/runs/${summary.run}`), "DELETE");
    const cell = await requestJson(makeUrl("cell"));
    history.replaceState(null, "", makeLink());
    dispatchEvent(new CustomEvent("rundeleted", { detail: cell }));
  } catch (error) {
    alert(`Deleting run ${summary.run} failed: ${error.message}`);
  }
}

function showHeading({ summary, ownRuns, range }, cell) {
  setText(getElement("name"), summary.id);
  const formatRun = ({ run, started }) => `Run ${run}, ${new Date(started).toLocaleString()}`;
  updateOptions(getElement("run"), ownRuns.map((run) => createOption(run.run, formatRun(run))), summary.run);
  getElement("csv").href = makeUrl(`${getUePath(summary.id)}/slots.csv`, { run: summary.run, ...range });

  const [newest] = ownRuns;
  const link = getElement("newer-run");
  setText(link, newest.run > summary.run && `This UE has a newer run. Open run ${newest.run}.`);
  link.href = makeRunLink(newest);

  const button = getElement("delete");
  button.hidden = cell.read_only;
  button.title = summary.state === "ended" ? "" : "Only a run that has ended can be deleted.";
  setDisabled(button, summary.state !== "ended");
  button.onclick = () => isDisabled(button) || deleteRun(summary);
}

function showSummary({ summary, metrics }) {
  const properties = [
    ["State", STATE_LABELS[summary.state]],
    ["Codec", summary.codec],
    ["Quantity", `${QUANTITY_LABELS[summary.quantity]}, ${summary.shape.join(" × ")} (${summary.axes.join(", ")})`],
    ["Note", summary.note],
    ["Scored by", summary.scored_by === "ue" && "the UE, which sends no ground truth"],
    ["Restarts from a key report", summary.restarts && formatNumber(summary.restarts)],
  ];
  updateDefinitions(getElement("properties"), properties.filter(([, text]) => text));

  const settings = Object.entries(summary.settings).map(([name, value]) => [name, String(value ?? "none")]);
  getElement("all-settings").hidden = !settings.length;
  updateDefinitions(getElement("settings"), settings);

  const makeTile = (metric) => {
    const text = formatMetric(metric, getMetricValue(summary, metric));
    return [getTitle(metric), createElement("span", {}, text, metric.unit && createElement("small", {}, ` ${metric.unit}`))];
  };
  const tiles = [["Slots", formatNumber(summary.slots)], ...findMetricsOfRun(metrics, summary).map(makeTile)];
  updateDefinitions(getElement("summary"), tiles);
}

function showTimelineControls({ summary, metrics, plottedMetrics, range }, runs) {
  const last = Math.max((range.end ?? summary.next_slot) - 1, 0);
  showRange(`${summary.run} ${range.start} ${range.end}`, { start: range.start ?? 0, last });

  const offered = new Set([...runs.flatMap((run) => findMetricsOfRun(metrics, run.summary)), ...plottedMetrics]);
  const choices = [...metrics.values()].filter((metric) => metric.is_per_slot && offered.has(metric));
  for (const [panel, field] of PANEL_FIELDS.entries()) {
    const options = choices.map((metric) => createOption(metric.name, getTitle(metric)));
    updateOptions(getElement(field), options, plottedMetrics[panel].name);
  }
  const width = Math.max(...runs.map(({ series }) => series.width));
  const thinning = `Each point is the mean of up to ${formatNumber(width)} slots, and the band spans their extremes.`;
  setText(getElement("thinning"), width > 1 && thinning);
}

function showPercentiles({ summary, metrics, percentiles, rankedRange: { start, end } }) {
  rankedSlotCount = percentiles.slots;
  const heading = `Percentiles of slots ${formatNumber(start)} to ${formatNumber(end - 1)}`;
  setText(getElement("percentiles-heading"), percentiles.slots ? heading : "Percentiles: no slots in this range");
  const createRow = (tag, title, texts) => {
    const cells = texts.map((text) => createElement(tag, {}, text));
    return createElement("tr", {}, createElement(tag, { className: "text" }, title), ...cells);
  };
  const createMetricRow = (metric) => {
    const texts = percentiles[metric.name].map((value) => formatMetric(metric, value, { isSlotValue: true }));
    return createRow("td", getLabel(metric).replace(" per slot", ""), texts);
  };
  updateChildren(getElement("percentiles"), [
    createRow("th", "Percentile", percentiles.percent.map(String)),
    ...findMetricsOfRun(metrics, summary).filter((metric) => metric.is_per_slot).map(createMetricRow),
  ]);
}

async function show(data, cell) {
  const { summary, series, ownRuns, latestRuns, plottedMetrics, range, maps } = data;
  const mainKey = getRunKey(summary);
  const uniqueOverlays = new Map(data.overlays.map((overlay) => [overlay.key, overlay]));
  uniqueOverlays.delete(mainKey);
  // A URL without run numbers means the latest runs. From here on, it names those.
  replaceFields({ run: summary.run, with: [...uniqueOverlays.keys()] });

  const entries = [{ key: mainKey, summary, series }, ...uniqueOverlays.values()];
  const colors = assignColors(entries.filter(({ rejection }) => !rejection).map(({ key }) => key));
  const [mainRun, ...overlays] = entries.map((entry) => ({ ...entry, color: colors.get(entry.key) }));
  const runs = [mainRun, ...overlays.filter(({ rejection }) => !rejection)];
  showHeading(data, cell);
  showSummary(data);
  showTimelineControls(data, runs);
  showComparison(mainRun, overlays, [...ownRuns, ...latestRuns], plottedMetrics);
  showPercentiles(data);
  await Promise.all([drawTimeline(getElement("timeline"), runs, plottedMetrics, range), showHeatMaps(maps, summary)]);
}

export const uePage = {
  id: "ue",
  /** Return the number of events, which come each second, between two updates. */
  getUpdatePeriod: () => Math.ceil(rankedSlotCount / SLOTS_PER_SECOND),
  load,
  show,
};

getElement("run").onchange = ({ target }) => navigate({ run: target.value, start: null, end: null, slot: null, index: null });
for (const field of PANEL_FIELDS) {
  getElement(field).onchange = ({ target }) => navigate({ [field]: target.value }, { replace: true });
}
rangeForm.onreset = () => navigate({ start: null, end: null });
rangeForm.onsubmit = () => {
  const bounds = [rangeForm.elements.start.valueAsNumber, rangeForm.elements.last.valueAsNumber];
  navigate({ start: Math.min(...bounds), end: Math.max(...bounds) + 1 });
};
