// The elements that several views share.

/** @import {Attributes, Child} from "../dom.js" */
/** @import {Query} from "../query.js" */
/** @import {Status} from "../types.js" */

import { isBusy } from "../commands.js";
import { h } from "../dom.js";
import { text } from "../messages/index.js";

/** @typedef {"good" | "warn" | "bad" | ""} Severity */

const NODE_COLOR_COUNT = 8;

/** @type {Partial<Record<keyof typeof text.states, Severity>>} */
const STATE_SEVERITIES = {
  running: "good",
  up: "good",
  done: "good",
  paused: "warn",
  retrying: "warn",
  waiting: "warn",
  blocked: "warn",
  locked: "warn",
  failing: "bad",
  stopped: "bad",
  down: "bad",
  parked: "bad",
};

/** @type {(state: keyof typeof text.states) => Element} */
export const renderBadge = (state) => h(`span.badge.${STATE_SEVERITIES[state] ?? ""}`, {}, text.states[state]);

/** @type {(severity: Severity, content: Child) => Child} */
export const renderNote = (severity, content) => content && h(`p.note.${severity}`, {}, content);

/** @type {(id: string, title: string, subtitle: Child, ...content: (Child | Child[])[]) => Element} */
export const renderCard = (id, title, subtitle, ...content) =>
  h("section.card", { id }, h("div.row", {}, h("h3", {}, title), h("small.dim", {}, subtitle)), ...content);

/**
 * A button that is inert while it is disabled or busy. It uses `aria-disabled`, since `disabled` drops the focus.
 * @param {string} label
 * @param {() => unknown} onActivate
 * @param {{scope?: string, isDisabled?: boolean, className?: string}} [options] `scope` is that of `sendCommand`.
 * @returns {Element}
 */
export function renderButton(label, onActivate, { scope, isDisabled = false, className = "" } = {}) {
  const isPending = scope !== undefined && isBusy(scope);
  const isInert = isDisabled || isPending;
  /** @type {(event: Event) => void} */
  const onclick = (event) => {
    // The second click of a double click never sends a command, whichever button receives it.
    const isRepeat = scope !== undefined && /** @type {MouseEvent} */ (event).detail > 1;
    if (!isInert && !isRepeat) onActivate();
  };
  const attributes = { type: "button", onclick, "aria-disabled": isInert && "true", "aria-busy": isPending && "true" };
  return h(`button.${className}`, attributes, label);
}

/** @type {(label: string, attributes: Attributes) => Element} */
export const renderTextInput = (label, attributes) =>
  h("input", { "aria-label": label, placeholder: label, autocomplete: "off", autocapitalize: "off", ...attributes });

/** @type {(status: Status, nodeId: string) => string} */
export const getNodeColorClass = (status, nodeId) =>
  `color-${status.nodes.findIndex(({ id }) => id === nodeId) % NODE_COLOR_COUNT}`;

/**
 * The host name, and the address or id that distinguishes nodes on one host.
 * @type {(status: Status, nodeId: string) => Element}
 */
export function renderNodeName(status, nodeId) {
  const node = status.nodes.find(({ id }) => id === nodeId);
  const attributes = { title: text.nodes.id(nodeId) };
  return h(
    `span.node.${getNodeColorClass(status, nodeId)}`,
    attributes,
    node?.host && `${node.host} `,
    h("code.dim", {}, node?.address ?? nodeId),
  );
}

/**
 * On a narrow screen each row becomes a block, in which the cells are labelled with their headings.
 * @param {[heading: string, className?: string][]} columns
 * @param {(Child | Child[])[][]} rows
 * @returns {Element}
 */
export function renderTable(columns, rows) {
  const headings = columns.map(([heading, className = ""]) => h(`th.${className}`, { scope: "col" }, heading));
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      columns.map(([heading, className = ""], index) =>
        h(`td.${className}`, { "data-label": heading }, h("div", {}, cells[index])),
      ),
    ),
  );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)));
}

/**
 * The result of `query`, or its error, or a loading message.
 * @template Result
 * @param {Query<Result>} query
 * @param {(result: Result) => Child[]} renderResult
 * @returns {Element}
 */
export function renderQuery({ result, error }, renderResult) {
  if (result !== null) return h("div.stack", {}, renderResult(result));
  return error === null ? h("p.dim", {}, text.loading) : h("p.note.bad", { role: "alert" }, error);
}

/**
 * The label for a code from the API. A newer node may report a code that has none.
 * @type {(labels: Record<string, string>, code: string, fallback?: string) => string}
 */
export const getLabel = (labels, code, fallback = code) => labels[code] ?? fallback;
