// The view's state. All of it is in the URL's fragment, so that a copied URL shows the same view.

const CELL_FIELDS = ["filter", "sort", "page"];

export const getView = () => new URLSearchParams(location.hash.slice(1));

/** Return the fragment of `view` with `fields` replaced. Null or an empty list removes a field. */
function formatFragment(view, fields) {
  for (const [name, value] of Object.entries(fields)) {
    view.delete(name);
    for (const item of [value ?? []].flat()) view.append(name, item);
  }
  return `#${view}`;
}

/** Return the link to the cell view or, with `fields`, to a UE. It keeps the table's state. */
export function makeLink(fields = {}) {
  const tableState = [...getView()].filter(([name]) => CELL_FIELDS.includes(name));
  return formatFragment(new URLSearchParams(tableState), fields);
}

export const makeRunLink = (summary) => makeLink({ ue: summary.id, run: summary.run });

/** Change fields of the view, without a request to render it and without a history entry. */
export function replaceFields(fields) {
  history.replaceState(null, "", formatFragment(getView(), fields));
}

/** Change fields of the view and render it. With `replace`, no history entry is added. */
export function navigate(fields, { replace = false } = {}) {
  const fragment = formatFragment(getView(), fields);
  const isUnchanged = fragment === `#${getView()}`;
  history[replace || isUnchanged ? "replaceState" : "pushState"](null, "", fragment);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Add `value` to the list field `name`, or remove it if it is there. */
export function toggleValue(name, value) {
  const values = new Set(getView().getAll(name)).symmetricDifference(new Set([value]));
  navigate({ [name]: [...values] }, { replace: true });
}

/** A run's name in the fields `with` and `hide`. UE ids contain no "@". */
export const getRunKey = (summary) => `${summary.id}@${summary.run}`;
