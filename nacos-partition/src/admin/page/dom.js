// Creates and updates elements. Text enters the page only as text nodes and attribute values.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);
const HANDLER_NAMES = /** @type {const} */ (["onclick", "onchange", "onsubmit"]);

/**
 * Creates an element, in the style of hyperscript.
 * @param {string} selector A tag and its classes, such as "p.dim".
 * @param {Attributes} [attributes] `false`, `null` and `undefined` omit an attribute.
 * @param {(Child | Child[])[]} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value != null) setAttribute(element, name, String(value));
  }
  // An absent child becomes an empty text node, so that its siblings keep their indexes in `patchChildren`.
  element.append(...children.flat().map((child) => child || ""));
  return element;
}

/** @type {(element: HTMLElement | SVGElement, name: string, value: string) => void} */
function setAttribute(element, name, value) {
  // The content security policy blocks the `style` attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * Updates the children of `parent` in place, which preserves focus, typed text and the selection.
 * An element is reused if its tag, `id` and `data-key` are unchanged.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function patchChildren(parent, children) {
  for (const [index, next] of children.entries()) {
    const current = parent.childNodes[index];
    if (!current) parent.appendChild(next);
    else if (getIdentity(current) !== getIdentity(next)) current.replaceWith(next);
    else if (current instanceof Element)
      patchElement(/** @type {HTMLElement} */ (current), /** @type {HTMLElement} */ (next));
    else if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
  }
  for (const extra of [...parent.childNodes].slice(children.length)) extra.remove();
}

/** @type {(node: Node) => string} */
function getIdentity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.id} ${node.getAttribute("data-key")}` : node.nodeName;
}

/** @type {(current: HTMLElement, next: HTMLElement) => void} */
function patchElement(current, next) {
  if (current instanceof HTMLInputElement && next instanceof HTMLInputElement) {
    current.checked = next.checked;
    // Typed text stays until the view renders another value.
    if (current.defaultValue !== next.defaultValue) current.value = next.defaultValue;
  }
  for (const name of current.getAttributeNames()) {
    if (!next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) setAttribute(current, name, value);
  }
  for (const name of HANDLER_NAMES) Object.assign(current, { [name]: next[name] });
  patchChildren(current, [...next.childNodes]);
}

/**
 * Creates a form that passes its fields to `onSubmit` instead of navigating.
 * @param {string} selector
 * @param {Attributes} attributes
 * @param {(fields: Record<string, string>) => unknown} onSubmit
 * @param {(Child | Child[])[]} children
 * @returns {Element}
 */
export function renderForm(selector, attributes, onSubmit, ...children) {
  /** @type {(event: Event) => void} */
  const onsubmit = (event) => {
    event.preventDefault();
    const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    onSubmit(Object.fromEntries([...data].map(([name, value]) => [name, String(value)])));
  };
  return h(selector, { ...attributes, onsubmit }, ...children);
}
