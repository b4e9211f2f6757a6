// Numbers, metrics and runs as text.

export const QUANTITY_LABELS = { channel: "channel", joint_channel: "joint channel", precoder: "precoder" };
export const STATE_LABELS = { connected: "live", reconnecting: "reconnecting", ended: "ended" };

const numberFormats = new Map(); // by digit count; creating a format costs far more than using it

export function formatNumber(value, digitCount = 0) {
  if (value == null) return "–";
  if (!numberFormats.has(digitCount)) {
    const options = { minimumFractionDigits: digitCount, maximumFractionDigits: digitCount };
    numberFormats.set(digitCount, new Intl.NumberFormat("en", options));
  }
  return numberFormats.get(digitCount).format(value);
}

export const formatPercent = (fraction) => (fraction == null ? "–" : `${formatNumber(100 * fraction, 1)}%`);

/** Format a metric's aggregate or, with `isSlotValue`, its value in one slot. */
export function formatMetric(metric, value, { isSlotValue = false } = {}) {
  if (metric.name === "loss") return formatPercent(value);
  const isMean = metric.aggregation === "mean" && !isSlotValue;
  if (metric.is_integer) return formatNumber(value, isMean ? 1 : 0);
  return formatNumber(value, metric.unit === "dB" ? 2 : 3);
}

export const getTitle = (metric) => (metric.name === "loss" ? "Reports lost" : metric.title);

export const getLabel = (metric) => (metric.unit ? `${getTitle(metric)} (${metric.unit})` : getTitle(metric));

/** Return a metric's aggregate from a run's summary, which holds the layers' SGCS as one list. */
export function getMetricValue(summary, metric) {
  if (metric.layer === null) return summary[metric.name];
  return summary.quantity === "precoder" ? summary.sgcs_by_layer[metric.layer] : null;
}

/** Precoders have no NMSE. */
export const getAccuracyMetricName = (quantity) => (quantity === "precoder" ? "sgcs" : "nmse_db");

/** Settings that are off are left out, so that the filter "precoder" does not match `precoders=false`. */
export const formatSettings = (settings) =>
  Object.entries(settings)
    .filter(([, value]) => value !== null && value !== false)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");

export const describeRun = (summary) =>
  `${summary.id}, run ${summary.run} (${summary.codec}; ${QUANTITY_LABELS[summary.quantity]})`;
