// The cell view: totals, the first UEs' slots, bits against accuracy, and the table of UEs.

import { NetworkError, catchRejection } from "./api.js";
import { assignColors } from "./colors.js";
import { getElement, updateChildren, updateDefinitions } from "./dom.js";
import { formatNumber, formatPercent, getAccuracyMetricName } from "./format.js";
import { selectUes, showTable } from "./table.js";
import { createRunLegend, drawTimeline } from "./timeline.js";
import { drawTradeOff } from "./tradeoff.js";
import { getRunKey } from "./view.js";

const PLOTTED_UE_COUNT = 4;
const SERIES_POINT_COUNT = 250;
const UES_PER_SECOND = 400; // limits the gNB's work for one page, which lists all UEs in each update

/** The table works without the series, which an outage or a deletion can make unavailable. */
async function loadSeries(snapshot, summary, metricNames) {
  try {
    const series = await catchRejection(snapshot.getSeries(summary, { points: SERIES_POINT_COUNT, metric: metricNames }));
    return series.rejection ? null : series;
  } catch (error) {
    if (error instanceof NetworkError) return null;
    throw error;
  }
}

function showTotals(cell) {
  const storedSlots = ["Slots stored", formatNumber(cell.slots)];
  const storedTotals = [["UEs", formatNumber(cell.ues)], ["Runs", formatNumber(cell.runs)], storedSlots];
  const liveTotals = [
    ["UEs connected", `${formatNumber(cell.connected)} of ${formatNumber(cell.ues)}`],
    ...(cell.reconnecting ? [["UEs reconnecting", formatNumber(cell.reconnecting)]] : []),
    ["Reports/s, wall clock", formatNumber(cell.reports_per_second)],
    ["Payload, wall clock", `${formatNumber(cell.bits_per_second / 1000, 1)} kbit/s`],
    ["Reports lost", formatPercent(cell.loss)],
    storedSlots,
  ];
  updateDefinitions(getElement("totals"), cell.read_only ? storedTotals : liveTotals);
}

export const cellPage = {
  id: "cell",

  /** Return the number of events, which come each second, between two updates. */
  getUpdatePeriod: (cell) => Math.ceil(cell.ues / UES_PER_SECOND),

  async load(snapshot) {
    const [metrics, allUes] = await Promise.all([snapshot.getMetrics(), snapshot.getLatestRuns()]);
    const ues = selectUes(allUes);
    const plotted = ues.slice(0, PLOTTED_UE_COUNT);
    const hasPrecoders = plotted.some(({ quantity }) => quantity === "precoder");
    const metricNames = [getAccuracyMetricName(hasPrecoders ? "precoder" : "channel"), "payload_bits"];
    const loadRun = async (summary) => ({ summary, series: await loadSeries(snapshot, summary, metricNames) });
    return { metrics, ues, metricNames, runs: await Promise.all(plotted.map(loadRun)) };
  },

  async show({ metrics, ues, metricNames, runs }, cell) {
    const colors = assignColors(runs.map(({ summary }) => getRunKey(summary)));
    const coloredRuns = runs.map((run) => ({ ...run, color: colors.get(getRunKey(run.summary)) }));
    const plottedMetrics = metricNames.map((name) => metrics.get(name));
    showTotals(cell);
    showTable(ues, metrics, colors);
    updateChildren(getElement("recent-legend"), coloredRuns.map((run) => createRunLegend(run, plottedMetrics)));
    await Promise.all([
      drawTimeline(getElement("recent"), coloredRuns, plottedMetrics),
      drawTradeOff(ues, metrics, colors),
    ]);
  },
};

export const emptyPage = {
  id: "empty",

  async load() {},

  async show(_data, cell) {
    getElement("empty-live").hidden = cell.read_only;
    getElement("empty-read-only").hidden = !cell.read_only;
    if (cell.read_only) return;
    const address = cell.grpc.replace(/^(0\.0\.0\.0|\[::\])/, location.hostname);
    getElement("command").textContent = `csilink ue --gnb ${address} --id ue-1 --channel outdoor`;
  },
};
