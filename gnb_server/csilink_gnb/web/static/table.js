// The cell view's table of UEs: filtering, sorting and paging.

import { createElement, getElement, isDisabled, setDisabled, setText, updateChildren } from "./dom.js";
import { QUANTITY_LABELS, STATE_LABELS, formatMetric, formatNumber, formatSettings, getTitle } from "./format.js";
import { createSwatch } from "./legend.js";
import { getRunKey, getView, makeRunLink, navigate } from "./view.js";

const PAGE_SIZE = 50;
// Only the UE view shows these, and the SGCS of each layer. Every other metric has a column.
const DETAIL_METRICS = ["nmse_db_delivered", "out_of_sync", "protobuf_bytes"];
const collator = new Intl.Collator("en", { numeric: true });

function describeState(ue) {
  const remarks = [ue.out_of_sync && "out of sync", ue.scored_by === "ue" && "scored by UE"];
  return [STATE_LABELS[ue.state], ...remarks.filter(Boolean)].join(", ");
}

function getSortOrder() {
  const sort = getView().get("sort") ?? "id";
  const isDescending = sort.startsWith("-");
  return { field: isDescending ? sort.slice(1) : sort, isDescending };
}

/** Return the UEs that match the filter, in the table's order. Missing values come last. */
export function selectUes(ues) {
  const { field, isDescending } = getSortOrder();
  const words = (getView().get("filter") ?? "").toLowerCase().split(/\s+/);
  const matchesFilter = (ue) => {
    const fields = [ue.id, ue.codec, QUANTITY_LABELS[ue.quantity], ue.note, formatSettings(ue.settings)];
    const text = [...fields, describeState(ue)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const compareUes = ({ [field]: a }, { [field]: b }) => {
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    const order = typeof a === "string" ? collator.compare(a, b) : a - b;
    return isDescending ? -order : order;
  };
  return ues.filter(matchesFilter).sort(compareUes);
}

/** Each column has a `field` of the summary, a `title`, and `render`, which gives a cell's children. */
function makeColumns(ues, metrics, colors) {
  const renderName = (ue) => [
    createElement("a", { href: makeRunLink(ue), data: { key: `ue ${ue.id}` } }, ue.id),
    colors.has(getRunKey(ue)) && createSwatch(colors.get(getRunKey(ue))),
  ];
  const renderCodec = (ue) => {
    const settings = `${ue.note} ${formatSettings(ue.settings)}`;
    const specParts = ue.codec.split(/(?<=,)/).flatMap((part) => [part, createElement("wbr")]);
    return [...specParts, createElement("small", { title: settings }, ue.note || settings)];
  };
  const metricColumns = [...metrics.values()]
    .filter(({ name, layer }) => layer === null && !DETAIL_METRICS.includes(name))
    .filter(({ name }) => ues.some((ue) => ue[name] !== null))
    .map((metric) => ({
      field: metric.name,
      title: getTitle(metric),
      unit: metric.unit.replace(" per ", "/"),
      render: (ue) => [formatMetric(metric, ue[metric.name])],
    }));
  return [
    { field: "id", title: "UE", isText: true, render: renderName },
    { field: "codec", title: "Codec", isText: true, render: renderCodec },
    { field: "quantity", title: "Quantity", isText: true, render: (ue) => [QUANTITY_LABELS[ue.quantity]] },
    { field: "state", title: "State", isText: true, render: (ue) => [describeState(ue)] },
    { field: "slots", title: "Slots", render: (ue) => [formatNumber(ue.slots)] },
    ...metricColumns,
  ];
}

function sortBy(field) {
  const order = getSortOrder();
  navigate({ sort: order.field === field && !order.isDescending ? `-${field}` : field, page: null });
}

function createHeading({ field, title, unit, isText }) {
  const order = getSortOrder();
  const direction = order.isDescending ? "descending" : "ascending";
  const button = createElement("button", { onclick: () => sortBy(field), data: { key: `sort ${field}` } }, title);
  const properties = { scope: "col", className: isText ? "text" : "", ariaSort: field === order.field ? direction : null };
  return createElement("th", properties, button, unit && createElement("small", {}, unit));
}

function createRow(ue, columns) {
  const createCell = ({ field, title, unit, isText, render }) => {
    const className = isText ? "text" : ue[field] === null ? "missing" : "";
    const label = unit === "dB" ? `${title} (dB)` : title; // shown in the phone layout
    return createElement("td", { className, data: { field, label } }, ...render(ue));
  };
  return createElement("tr", {}, ...columns.map(createCell));
}

/** `ues` are those of `selectUes`, and `colors` those of the plotted runs, by key. */
export function showTable(ues, metrics, colors) {
  const filter = getView().get("filter") ?? "";
  if (getElement("filter").value !== filter) getElement("filter").value = filter;

  const pageCount = Math.ceil(ues.length / PAGE_SIZE);
  const pageIndex = Math.max(Math.min(Number.parseInt(getView().get("page")) || 0, pageCount - 1), 0);
  const offset = pageIndex * PAGE_SIZE;
  const pageUes = ues.slice(offset, offset + PAGE_SIZE);
  const columns = makeColumns(ues, metrics, colors);
  const table = getElement("ues");
  updateChildren(table.tHead, [createElement("tr", {}, ...columns.map(createHeading))]);
  updateChildren(table.tBodies[0], pageUes.map((ue) => createRow(ue, columns)));

  const rowRange = `${offset + 1} to ${offset + pageUes.length} of ${formatNumber(ues.length)}`;
  setText(getElement("row-range"), ues.length ? rowRange : "No UE matches the filter.");
  for (const [id, page] of [["previous", pageIndex - 1], ["next", pageIndex + 1]]) {
    const button = getElement(id);
    button.hidden = pageCount < 2;
    setDisabled(button, page < 0 || page >= pageCount);
    button.onclick = () => isDisabled(button) || navigate({ page });
  }
}

getElement("filter").oninput = ({ target }) => navigate({ filter: target.value || null, page: null }, { replace: true });
