// One entry in a list of parked, retrying or skipped rows.

/** @import {FailedRow, FailureState, RowAction} from "../types.js" */

import { h } from "../dom.js";
import { formatDateTime } from "../format.js";
import { text } from "../messages/index.js";
import { formatRoute } from "../route.js";
import { renderBadge, renderButton } from "./widgets.js";

/** @typedef {FailureState | "queued" | "restored"} ListedState A row's state when loaded, or after a command. */

/**
 * @typedef {object} RowControls
 * @property {ListedState} state
 * @property {boolean} isSelected
 * @property {(isSelected: boolean) => void} onSelect
 * @property {(action: RowAction) => unknown} onAction
 */

/** @type {Record<RowAction, ListedState>} */
export const STATE_AFTER_ACTION = { retry: "queued", skip: "skipped", unskip: "restored" };

/** @type {(row: FailedRow) => string} */
export const getRowId = ({ key, shard, round }) => JSON.stringify([key, shard, round]);

/** @type {(state: ListedState, action: RowAction) => boolean} */
export const isActionAllowed = (state, action) =>
  action === "unskip" ? state === "skipped" : state !== "skipped" && state !== "queued";

/** @type {(job: string, row: FailedRow, controls: RowControls) => Element} */
export function renderFailedRow(job, row, { state, isSelected, onSelect, onAction }) {
  const { key, shard } = row;
  const scope = getRowId(row);
  // The button that sent a command is disabled and keeps its action, so a repeated click or key press has no effect.
  const canUndo = state === "skipped" || state === "restored";
  /** @type {RowAction[]} */
  const actions = row.state === "skipped" ? ["unskip"] : [canUndo ? "unskip" : "retry", "skip"];
  const buttons = actions.map((action) =>
    renderButton(text.actions[action], () => onAction(action), { scope, isDisabled: !isActionAllowed(state, action) }),
  );
  const onchange = () => onSelect(!isSelected);
  return h(
    "li",
    { "data-key": scope },
    h("input", { type: "checkbox", checked: isSelected, onchange, "aria-label": text.rows.select(key) }),
    h("a.key", { href: formatRoute(job, "explain", { key, shard }) }, h("code", {}, key)),
    h("span.state", {}, renderBadge(state)),
    h("div.actions", { role: "group", "aria-label": key }, buttons),
    h("small.details.dim", {}, formatFailureDetails(row)),
    row.error && h("code.error", {}, row.error),
  );
}

/**
 * The times are absolute, since text that changes could wrap and move the rows below it.
 * @type {(row: FailedRow) => string}
 */
export function formatFailureDetails({ attempts, failed_at, next_at, round, shard }) {
  const parts = [
    shard,
    round !== null && text.rows.round(round),
    attempts > 0 && text.rows.attempts(attempts, formatDateTime(failed_at)),
    next_at !== null && text.rows.nextTry(formatDateTime(next_at)),
  ];
  return parts.filter(Boolean).join(" · ");
}
