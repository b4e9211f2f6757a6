// Legends as HTML, so that they wrap on a phone and work with the keyboard.

import { createElement } from "./dom.js";
import { getView, toggleValue } from "./view.js";

/** Hidden curves are listed in the URL, and so stay hidden through updates. */
export const isHidden = (key) => getView().getAll("hide").includes(key);

/** `shape` is "line" or one of the marker symbols in style.css. */
export function createSwatch(color, shape = "line") {
  return createElement("span", { className: `swatch ${shape}`, style: `background: ${color}` });
}

/** Create a button that shows or hides the curve `key`. */
export function createLegendButton(key, swatch, label) {
  const properties = {
    className: "legend-button",
    ariaPressed: String(!isHidden(key)),
    data: { key: `legend ${key}` },
    onclick: () => toggleValue("hide", key),
  };
  return createElement("button", properties, swatch, createElement("span", {}, label));
}

export const createWarning = (text) => text && createElement("span", { className: "warning" }, text);
