// Plotly, in the page's theme.

import { getThemeColor } from "./colors.js";

const MIN_LOG_RATIO = 8; // of the largest value to the smallest; a narrower axis is linear
const LOG_TICK_MANTISSAS = [[1, 2, 5], [1, 3], [1]]; // from dense to sparse
const LOG_PADDING = 0.06; // of the range, at each end
const BOUND_PADDING = 0.04; // of the upper bound, so that a marker at a bound is whole
const CONFIG = {
  displayModeBar: false,
  showTips: false,
  showAxisDragHandles: false,
  doubleClick: "autosize", // the default returns to the range of the first draw
};

/** Plotly reads tags in labels, so text that a UE chose is escaped. */
export const escapeLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

export const makeAxis = (title, options = {}) => ({
  title: { text: title, standoff: 8 },
  gridcolor: getThemeColor("--line"),
  zeroline: false,
  automargin: true,
  fixedrange: true,
  exponentformat: "none",
  separatethousands: true,
  tickangle: 0,
  ...options,
});

/** Return the options that keep an automatic range within a metric's bounds, such as 0 to 1 for SGCS. */
export function makeBoundedScale({ max_value: maxValue }) {
  if (maxValue == null) return {};
  return { autorangeoptions: { clipmin: -BOUND_PADDING * maxValue, clipmax: (1 + BOUND_PADDING) * maxValue } };
}

function findRange(values) {
  const positive = values.filter((value) => value > 0);
  return {
    min: positive.reduce((a, b) => Math.min(a, b), Infinity),
    max: positive.reduce((a, b) => Math.max(a, b), 0),
  };
}

export function needsLogScale(values) {
  const { min, max } = findRange(values);
  return max > MIN_LOG_RATIO * min;
}

/** Return the options of a logarithmic axis over `values`, with at most `maxTickCount` labels. */
export function makeLogScale(values, maxTickCount) {
  const { min, max } = findRange(values);
  const padding = LOG_PADDING * Math.log10(max / min);
  const low = Math.log10(min) - padding;
  const high = Math.log10(max) + padding;
  const decadeCount = Math.ceil(high) - Math.floor(low) + 1;
  const decades = Array.from({ length: decadeCount }, (_, index) => 10 ** (Math.floor(low) + index));
  const candidates = LOG_TICK_MANTISSAS.map((mantissas) =>
    decades
      .flatMap((decade) => mantissas.map((mantissa) => mantissa * decade))
      .filter((tick) => 10 ** low <= tick && tick <= 10 ** high),
  );
  const ticks = candidates.find((candidate) => candidate.length <= maxTickCount) ?? candidates.at(-1);
  const stride = Math.ceil(ticks.length / maxTickCount);
  const tickvals = ticks.filter((_, index) => index % stride === 0);
  return { type: "log", range: [low, high], tickvals, ticktext: tickvals.map((tick) => tick.toLocaleString("en")) };
}

/** Draw or update a plot. `handlers` are attached, by event name, when it is first drawn. */
export async function drawPlot(node, traces, layout, handlers = {}) {
  const isFirstDraw = !node.data;
  const defaults = {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: getThemeColor("--text"), family: "system-ui, sans-serif" },
    margin: { l: 10, r: 20, t: 10, b: 10 },
    showlegend: false,
    width: node.clientWidth,
    height: node.clientHeight,
  };
  await Plotly.react(node, traces, { ...defaults, ...layout }, CONFIG);
  if (!isFirstDraw) return;
  for (const [name, handler] of Object.entries(handlers)) node.on(name, handler);
  // Plotly cancels the touches that it sees, which blocks scrolling. Taps still arrive as clicks.
  node.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
}
