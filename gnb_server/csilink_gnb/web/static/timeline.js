// Two metrics by slot, on one time axis.

import { getThemeColor } from "./colors.js";
import { createElement } from "./dom.js";
import { describeRun, getLabel } from "./format.js";
import { createLegendButton, createSwatch, createWarning, isHidden } from "./legend.js";
import { drawPlot, escapeLabel, makeAxis, makeBoundedScale, makeLogScale, needsLogScale } from "./plots.js";
import { getRunKey, navigate } from "./view.js";

const REPORT_MARKERS = [
  { field: "resent", label: "resent", symbol: "circle-open" },
  { field: "lost", label: "lost", symbol: "x-thin" },
  { field: "keys", label: "key", symbol: "diamond" },
];
const MAX_POINT_MARKERS = 120; // a curve with more points is drawn as a line only
const MAX_Y_TICK_COUNT = 5;
const X_TICK_SPACING_PX = 90;

/** A line of means. Where slots are thinned, a band runs between each bucket's extremes. */
function makeCurves({ summary, series, color }, metric, yaxis) {
  const envelope = series[metric.name];
  const common = { x: series.slot, yaxis, mode: "lines" };
  const edge = { ...common, line: { width: 0.8, color: `${color}99` }, hoverinfo: "skip" };
  const band = [
    { ...edge, y: envelope.least },
    { ...edge, y: envelope.most, fill: "tonexty", fillcolor: `${color}30` },
  ];
  const line = {
    ...common,
    y: envelope.mean,
    name: escapeLabel(getRunKey(summary)),
    mode: series.slot.length <= MAX_POINT_MARKERS ? "lines+markers" : "lines",
    line: { color, width: 1.5 },
    marker: { size: 4 },
    hovertemplate: "%{y:,.3~f}",
  };
  return series.width > 1 ? [...band, line] : [line];
}

/** One row of markers for each kind of special report, in a strip below the plots. */
function makeReportMarkers({ series, color }) {
  return REPORT_MARKERS.map(({ field, label, symbol }, row) => {
    const buckets = [...series.slot.keys()].filter((index) => series[field][index]);
    return {
      mode: "markers",
      yaxis: "y3",
      cliponaxis: false,
      x: buckets.map((index) => series.slot[index]),
      y: buckets.map(() => row),
      text: buckets.map((index) => series[field][index]),
      marker: { symbol, size: 6, color, line: { width: 1, color } },
      hovertemplate: `%{text} ${label}<extra></extra>`,
    };
  });
}

/** Sizes start at zero, or are logarithmic if the runs' means are far apart. */
function makeMetricAxis(metric, runs, domain) {
  let scale = { nticks: MAX_Y_TICK_COUNT + 1, ...makeBoundedScale(metric) };
  if (metric.is_integer) {
    const values = runs.flatMap(({ series }) => [...series[metric.name].least, ...series[metric.name].most]);
    const isLogarithmic = needsLogScale(runs.map(({ summary }) => summary[metric.name]));
    const fitsLog = isLogarithmic && needsLogScale(values);
    scale = fitsLog ? makeLogScale(values, MAX_Y_TICK_COUNT) : { ...scale, rangemode: "tozero" };
  }
  return makeAxis(getLabel(metric).replace(" per slot", ""), { domain, ...scale });
}

function makeTimeAxis(node, runs, range) {
  const start = Number(range?.start ?? 0);
  const end = Number(range?.end ?? Math.max(start + 1, ...runs.map(({ summary }) => summary.next_slot)));
  const maxTickCount = Math.floor(node.clientWidth / X_TICK_SPACING_PX);
  return makeAxis("Time (slots)", {
    anchor: range ? "y3" : "y2",
    range: [start - 0.5, end - 0.5],
    fixedrange: !range,
    ...(end - start <= maxTickCount ? { dtick: 1 } : { nticks: maxTickCount + 1 }),
  });
}

function handleZoom(event) {
  if (event["xaxis.autorange"]) {
    navigate({ start: null, end: null });
  } else if ("xaxis.range[0]" in event && "xaxis.range[1]" in event) {
    const start = Math.max(Math.floor(event["xaxis.range[0]"]), 0);
    const last = Math.max(Math.ceil(event["xaxis.range[1]"]), start + 1);
    navigate({ start, end: last + 1 });
  }
}

function describeMissingData(series, metrics) {
  if (!series.slot.length) return "no slots in this range";
  const missing = metrics.filter(({ name }) => series[name].mean.every((value) => value === null));
  return missing.length ? `no ${[...new Set(missing.map(({ title }) => title))].join(" or ")} to plot` : null;
}

/** Create a run's entry in the legend, which says if one of `metrics` cannot be drawn. */
export function createRunLegend({ summary, series, color }, metrics, ...controls) {
  const button = createLegendButton(getRunKey(summary), createSwatch(color), describeRun(summary));
  const warning = series ? describeMissingData(series, metrics) : "not loaded";
  return createElement("li", {}, button, createWarning(warning), ...controls);
}

/**
 * Draw `runs`, each {summary, series, color}, with `metrics` in the upper and the lower panel.
 * With a `range` {start, end}, whose ends may be null, the plot zooms and marks the first run's
 * key, lost and resent reports.
 */
export function drawTimeline(node, runs, metrics, range = null) {
  const [upperMetric, lowerMetric] = metrics;
  const visibleRuns = runs.filter(({ summary, series }) => series && !isHidden(getRunKey(summary)));
  const traces = visibleRuns.flatMap((run) => [
    ...makeCurves(run, upperMetric, "y"),
    ...makeCurves(run, lowerMetric, "y2"),
  ]);
  const layout = {
    hovermode: "x",
    hoverlabel: { namelength: -1, bgcolor: getThemeColor("--card") },
    xaxis: makeTimeAxis(node, visibleRuns, range),
    yaxis: makeMetricAxis(upperMetric, visibleRuns, range ? [0.61, 1] : [0.54, 1]),
    yaxis2: makeMetricAxis(lowerMetric, visibleRuns, range ? [0.17, 0.56] : [0, 0.46]),
  };
  if (!range) return drawPlot(node, traces, layout);
  traces.push(...makeReportMarkers(runs[0]));
  layout.yaxis3 = makeAxis("", {
    domain: [0, 0.13],
    range: [-0.6, REPORT_MARKERS.length - 0.4],
    tickvals: [...REPORT_MARKERS.keys()],
    ticktext: REPORT_MARKERS.map(({ label }) => label),
    ticklabelstandoff: 4,
  });
  return drawPlot(node, traces, layout, { plotly_relayout: handleZoom });
}
