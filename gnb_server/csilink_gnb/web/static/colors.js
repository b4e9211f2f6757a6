// Colours identify runs, and nothing else. A run has the same colour in every plot and table.

// Okabe and Ito's palette, which stays distinct for the colour-blind, and two more.
const LIGHT_PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8a5cd6", "#999933"];
const DARK_PALETTE = ["#3d9be0", "#e69f00", "#1fb58a", "#cc79a7", "#f0702a", "#a5dcf7", "#a685e8", "#b5b545"];
export const COLOR_COUNT = LIGHT_PALETTE.length;

const colorIndices = new Map(); // by run key, from the least to the most recently shown

/** Return a Map from each run key to a different colour. A new run takes the one longest unused. */
export function assignColors(runKeys) {
  for (const key of runKeys.filter((candidate) => colorIndices.has(candidate))) {
    const index = colorIndices.get(key);
    colorIndices.delete(key);
    colorIndices.set(key, index);
  }
  for (const key of runKeys.filter((candidate) => !colorIndices.has(candidate))) {
    let index = colorIndices.size;
    if (index === COLOR_COUNT) {
      const [oldestKey] = colorIndices.keys();
      index = colorIndices.get(oldestKey);
      colorIndices.delete(oldestKey);
    }
    colorIndices.set(key, index);
  }
  const palette = document.documentElement.dataset.theme === "dark" ? DARK_PALETTE : LIGHT_PALETTE;
  return new Map(runKeys.map((key) => [key, palette[colorIndices.get(key)]]));
}

export const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
