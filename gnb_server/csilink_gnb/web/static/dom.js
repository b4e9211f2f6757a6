// Creating elements, and updating them without disturbing focus or text selection.

export const getElement = (id) => document.getElementById(id);

/**
 * Create an element. Strings among `children` become text, never markup, and empty children are
 * left out. `data` becomes its dataset; `data.key` identifies a control across updates.
 */
export function createElement(tag, { data = {}, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.dataset, data);
  node.append(...children.filter(Boolean));
  return node;
}

export const createOption = (value, text) => createElement("option", { value }, text);

export const findByKey = (parent, key) => parent.querySelector(`[data-key="${CSS.escape(key)}"]`);

function patchChildren(parent, children) {
  if (parent.childNodes.length !== children.length) {
    parent.replaceChildren(...children);
    return;
  }
  for (const [index, previous] of [...parent.childNodes].entries()) {
    const next = children[index];
    if (previous.isEqualNode(next)) continue;
    const hasSameAttributes = previous.cloneNode().isEqualNode(next.cloneNode());
    if (hasSameAttributes) patchChildren(previous, [...next.childNodes]);
    else previous.replaceWith(next);
  }
}

/**
 * Give `parent` these children. Equal nodes are kept, and so are their event handlers. If the
 * focused control is replaced, focus goes to the one with its key, or else to its card.
 */
export function updateChildren(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  if (focused.isConnected) return;
  const replacement = findByKey(parent, focused.dataset.key ?? "");
  (replacement ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/** Update a <select>. It keeps its value if that is still among the options. */
export function updateOptions(select, options, value = select.value) {
  updateChildren(select, options);
  if (select.value !== String(value)) select.value = value;
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}

/** Set a node's text, and hide the node if there is none. Live regions announce only changes. */
export function setText(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

/** Fill a <dl> from [term, text] pairs. */
export function updateDefinitions(list, entries) {
  const createEntry = ([term, text]) =>
    createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, text));
  updateChildren(list, entries.map(createEntry));
}

/** Unlike `disabled`, this leaves the focus on the button. Its handler must check `isDisabled`. */
export function setDisabled(button, disabled) {
  button.ariaDisabled = String(disabled);
}

export const isDisabled = (button) => button.ariaDisabled === "true";

/**
 * Return a function that shows values in the inputs of `form`, by name. It keeps what the user is
 * typing, until its `key` changes or the form is submitted or reset.
 */
export function bindForm(form) {
  let shownKey = null;
  let isEdited = false;
  form.addEventListener("input", () => (isEdited = true));
  for (const type of ["submit", "reset"]) {
    form.addEventListener(type, (event) => {
      event.preventDefault();
      shownKey = null;
    });
  }
  return (key, values) => {
    const hasCursor = form.querySelector("input:focus") !== null;
    if (key === shownKey && (isEdited || hasCursor)) return;
    shownKey = key;
    isEdited = false;
    for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  };
}
