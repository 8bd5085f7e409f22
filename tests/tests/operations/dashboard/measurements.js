// Measures the rendered page. The tests evaluate these functions in the browser.

/** @returns {Element[]} The visible elements that have text of their own. */
function listTextElements() {
  /** @type {(node: Node) => boolean} */
  const isText = (node) => node instanceof Text && node.data.trim() !== "";
  return [...document.body.querySelectorAll("*")].filter(
    (element) => element.checkVisibility() && [...element.childNodes].some(isText),
  );
}

/**
 * The WCAG relative luminance of `colors`, painted in order.
 * @type {(colors: string[]) => number}
 */
function computeLuminance(colors) {
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(1, 1).getContext("2d"));
  for (const color of colors) {
    context.fillStyle = color;
    context.fillRect(0, 0, 1, 1);
  }
  const [red = 0, green = 0, blue = 0] = Array.from(context.getImageData(0, 0, 1, 1).data, (byte) =>
    byte / 255 <= 0.04045 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
  );
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

/** @type {(element: ?Element) => string[]} */
function listBackgrounds(element) {
  return element ? [...listBackgrounds(element.parentElement), getComputedStyle(element).backgroundColor] : [];
}

/** @returns {{ratio: number, html: string} | undefined} */
export function findLowestContrast() {
  const contrasts = listTextElements().map((element) => {
    const backgrounds = listBackgrounds(element);
    const luminances = [backgrounds, [...backgrounds, getComputedStyle(element).color]].map(computeLuminance);
    return { ratio: (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05), html: element.outerHTML };
  });
  return contrasts.toSorted((a, b) => a.ratio - b.ratio)[0];
}

/** @returns {string[]} The elements with text that extend beyond a side of the viewport. */
export function listOverflowingElements() {
  return listTextElements()
    .filter((element) => {
      const { left, right } = element.getBoundingClientRect();
      return left < 0 || right > document.documentElement.clientWidth;
    })
    .map((element) => element.outerHTML);
}
