// Mean payload against accuracy, with a point for each UE and a plot for each report quantity.

import { getThemeColor } from "./colors.js";
import { createElement, getElement, updateChildren } from "./dom.js";
import { QUANTITY_LABELS, getAccuracyMetricName, getLabel } from "./format.js";
import { createLegendButton, createSwatch, isHidden } from "./legend.js";
import { drawPlot, escapeLabel, makeAxis, makeBoundedScale, makeLogScale, needsLogScale } from "./plots.js";
import { getRunKey, makeLink } from "./view.js";

const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star", "hourglass"];
const X_TICK_SPACING_PX = 70;
const MAX_LARGE_MARKERS = 100;

const symbolsByCodec = new Map();

/** A codec keeps its symbol for as long as the page is open. */
function getSymbol(codec) {
  if (!symbolsByCodec.has(codec)) symbolsByCodec.set(codec, SYMBOLS[symbolsByCodec.size % SYMBOLS.length]);
  return symbolsByCodec.get(codec);
}

function openClickedRun({ points: [point] }) {
  const [ue, run] = point.customdata;
  location.assign(makeLink({ ue, run }));
}

function drawQuantity(quantity, ues, metrics, colors) {
  const node = getElement(`tradeoff-${quantity}`);
  const metric = metrics.get(getAccuracyMetricName(quantity));
  const hasColor = (ue) => colors.has(getRunKey(ue));
  const points = ues
    .filter((ue) => ue[metric.name] !== null && !isHidden(ue.codec))
    .toSorted((a, b) => hasColor(a) - hasColor(b));
  const defaultColor = getThemeColor("--muted");
  const defaultSize = points.length > MAX_LARGE_MARKERS ? 6 : 10;
  const trace = {
    mode: "markers",
    x: points.map((ue) => ue.payload_bits),
    y: points.map((ue) => ue[metric.name]),
    text: points.map((ue) => `${escapeLabel(ue.id)}<br>${escapeLabel(ue.codec)}`),
    customdata: points.map((ue) => [ue.id, ue.run]),
    marker: {
      symbol: points.map((ue) => getSymbol(ue.codec)),
      color: points.map((ue) => colors.get(getRunKey(ue)) ?? defaultColor),
      size: points.map((ue) => (hasColor(ue) ? 13 : defaultSize)),
      opacity: points.map((ue) => (hasColor(ue) ? 1 : 0.55)),
      line: { width: 1, color: getThemeColor("--card") },
    },
    hovertemplate: "%{text}<br>%{x:,.1f} bits, %{y:.3~f}<extra></extra>",
  };
  const maxTickCount = Math.max(Math.floor(node.clientWidth / X_TICK_SPACING_PX), 3);
  const scale = needsLogScale(trace.x) ? makeLogScale(trace.x, maxTickCount) : { nticks: maxTickCount + 1 };
  const layout = {
    title: { text: `Quantity: ${QUANTITY_LABELS[quantity]}`, font: { size: 13 } },
    margin: { l: 10, r: 20, t: 30, b: 10 },
    xaxis: makeAxis("Mean payload (bits per slot)", scale),
    yaxis: makeAxis(getLabel(metric), makeBoundedScale(metric)),
  };
  return drawPlot(node, [trace], layout, { plotly_click: openClickedRun });
}

/** `colors` has the runs that the timeline shows, by key. All other points are grey. */
export function drawTradeOff(ues, metrics, colors) {
  const createEntry = (codec) => {
    const swatch = createSwatch("var(--muted)", getSymbol(codec));
    return createElement("li", {}, createLegendButton(codec, swatch, codec));
  };
  const codecs = [...new Set(ues.map((ue) => ue.codec))].sort();
  updateChildren(getElement("tradeoff-legend"), codecs.map(createEntry));

  const groups = Map.groupBy(ues, (ue) => ue.quantity);
  for (const quantity of Object.keys(QUANTITY_LABELS)) {
    getElement(`tradeoff-${quantity}`).hidden = !groups.has(quantity);
  }
  return Promise.all([...groups].map(([quantity, group]) => drawQuantity(quantity, group, metrics, colors)));
}
