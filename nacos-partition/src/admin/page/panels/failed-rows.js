// The tabs of parked, retrying and skipped rows.
//
// A page of rows is a snapshot. A command changes only its rows' badges, so no row moves under the pointer.

/** @import {Child} from "../dom.js" */
/** @import {FailedRow, FailedRowPage, FailureState, Job, RowAction, Status} from "../types.js" */
/** @import {ListedState} from "../views/failed-row.js" */

import { sendCommand } from "../commands.js";
import { h, renderForm } from "../dom.js";
import { text } from "../messages/index.js";
import { Query } from "../query.js";
import { formatRoute } from "../route.js";
import { notifyChange } from "../store.js";
import { openCommandDialog } from "../views/dialog.js";
import { getRowId, isActionAllowed, renderFailedRow, STATE_AFTER_ACTION } from "../views/failed-row.js";
import { renderButton, renderNote, renderQuery, renderTextInput } from "../views/widgets.js";

const PAGE_SIZE = 20;
/** The scope of the commands on several rows. */
const BULK_SCOPE = "rows";

export class FailedRowsPanel {
  /** @type {Query<FailedRowPage>} */
  #query = new Query("rows");
  #job;
  #state;
  #round;
  #search = "";
  /** @type {string[]} The cursor of each page after the first, up to the displayed one. */
  #cursors = [];
  /** @type {Set<string>} */
  #selectedIds = new Set();
  /** @type {WeakMap<FailedRow, ListedState>} The rows that a command has changed since they were loaded. */
  #changedStates = new WeakMap();
  /** The job's count of such rows when the page was loaded. */
  #countAtLoad;

  /**
   * @param {Job} job
   * @param {FailureState} state
   * @param {URLSearchParams} parameters
   */
  constructor(job, state, parameters) {
    this.#job = job;
    this.#state = state;
    this.#round = parameters.get("round");
    this.#countAtLoad = job[state].rows;
    this.#loadPage([]);
  }

  /** Reloads an outdated page only if it has no rows, which could move. */
  refresh() {
    const { result, error, isLoading } = this.#query;
    if (!isLoading && (error !== null || (this.#isOutdated() && result?.rows.length === 0)))
      this.#loadPage(this.#cursors);
  }

  /** @type {(status: Status, job: Job) => Element} */
  render(_status, job) {
    this.#job = job;
    return h(
      "section.card",
      { id: "failures", "aria-busy": this.#query.isLoading && "true" },
      this.#renderNavigation(),
      this.#renderBulkActions(),
      renderQuery(this.#query, ({ rows, problems }) => [
        h(
          "div.stack",
          {},
          problems.map((problem) => renderNote("warn", problem)),
        ),
        rows.length > 0
          ? h(
              "ul.rows",
              {},
              rows.map((row) => this.#renderRow(row)),
            )
          : h("p.dim", {}, this.#search ? text.rows.noMatch(this.#search) : text.rows.none),
      ]),
    );
  }

  #isOutdated() {
    return this.#job[this.#state].rows !== this.#countAtLoad;
  }

  /** @type {(row: FailedRow) => ListedState} */
  #getRowState(row) {
    return this.#changedStates.get(row) ?? row.state;
  }

  /** @param {string[]} cursors */
  #loadPage(cursors) {
    this.#cursors = cursors;
    this.#selectedIds.clear();
    this.#countAtLoad = this.#job[this.#state].rows;
    const filter = { job: this.#job.name, state: this.#state, round: this.#round, search: this.#search || null };
    this.#query.load({ ...filter, after: cursors.at(-1), limit: PAGE_SIZE });
  }

  /**
   * Sends one command for each shard and round among `rows`, and stops at the first error.
   * @type {(scope: string, action: RowAction, rows: FailedRow[]) => Promise<void>}
   */
  async #applyAction(scope, action, rows) {
    for (const group of Map.groupBy(rows, ({ shard, round }) => `${round} ${shard}`).values()) {
      const [{ shard, round }] = /** @type {[FailedRow]} */ (group);
      const keys = group.map(({ key }) => key);
      const result = await sendCommand(scope, { job: this.#job.name, action, keys, shard, round });
      if (!result || result.isError) return;
      for (const row of group) {
        this.#changedStates.set(row, STATE_AFTER_ACTION[action]);
        this.#selectedIds.delete(getRowId(row));
      }
    }
  }

  /** @type {(rows: FailedRow[], isSelected: boolean) => void} */
  #selectRows(rows, isSelected) {
    for (const row of rows) this.#selectedIds[isSelected ? "add" : "delete"](getRowId(row));
    notifyChange();
  }

  /** @type {(row: FailedRow) => Element} */
  #renderRow(row) {
    const id = getRowId(row);
    return renderFailedRow(this.#job.name, row, {
      state: this.#getRowState(row),
      isSelected: this.#selectedIds.has(id),
      onSelect: (isSelected) => this.#selectRows([row], isSelected),
      onAction: (action) => this.#applyAction(id, action, [row]),
    });
  }

  /** @returns {Element} */
  #renderNavigation() {
    const cursors = this.#cursors;
    const next = this.#query.isLoading ? null : this.#query.result?.next;
    /** @type {(fields: Record<string, string>) => void} */
    const searchRows = ({ search = "" }) => {
      this.#search = search.trim();
      this.#loadPage([]);
    };
    return h(
      "div.toolbar",
      {},
      renderForm(
        "form.search",
        { role: "search" },
        searchRows,
        renderTextInput(text.rows.searchHint, { name: "search", type: "search", value: this.#search }),
        h("button", {}, text.rows.search),
      ),
      h(
        "div.row",
        {},
        renderButton(text.refresh, () => this.#loadPage(cursors), { className: this.#isOutdated() ? "primary" : "" }),
        renderButton(text.rows.previous, () => this.#loadPage(cursors.slice(0, -1)), {
          isDisabled: cursors.length === 0,
        }),
        h("span.dim", { id: "page-number" }, text.rows.page(cursors.length + 1)),
        renderButton(text.rows.next, () => next && this.#loadPage([...cursors, next]), { isDisabled: !next }),
      ),
    );
  }

  /** @returns {Element} */
  #renderBulkActions() {
    const rows = this.#query.result?.rows ?? [];
    const selectedRows = rows.filter((row) => this.#selectedIds.has(getRowId(row)));
    const isAllSelected = rows.length > 0 && selectedRows.length === rows.length;
    /** @type {RowAction[]} */
    const actions = this.#state === "skipped" ? ["unskip"] : ["retry", "skip"];
    const buttons = actions.map((action) => {
      const targets = selectedRows.filter((row) => isActionAllowed(this.#getRowState(row), action));
      const options = { scope: BULK_SCOPE, isDisabled: targets.length === 0 };
      return renderButton(
        text.rows.applyToSelected[action],
        () => this.#applyAction(BULK_SCOPE, action, targets),
        options,
      );
    });
    const onchange = () => this.#selectRows(rows, !isAllSelected);
    return h(
      "div.toolbar",
      { id: "bulk-actions" },
      h(
        "div.row",
        {},
        h("label.row", {}, h("input", { type: "checkbox", checked: isAllSelected, onchange }), text.rows.selectPage),
        buttons,
      ),
      h(
        "div.row",
        {},
        this.#round !== null &&
          h("a", { href: formatRoute(this.#job.name, this.#state) }, text.rows.roundFilter(this.#round)),
        this.#state !== "skipped" && this.#renderRetryAllButton(),
      ),
    );
  }

  /** @returns {Child} */
  #renderRetryAllButton() {
    const job = this.#job.name;
    // Rows under closed rounds are listed last, and are retried one round at a time.
    const round = this.#round === null ? (this.#query.result?.rows[0]?.round ?? null) : Number(this.#round);
    const confirmRetry = () =>
      openCommandDialog({
        scope: BULK_SCOPE,
        title: text.rows.retryAllTitle(job),
        description: round === null ? text.rows.retryAllDescription : text.rows.retryRoundDescription(round),
        confirmLabel: text.rows.retryAll,
        buildCommand: () => ({ job, action: "retry", all: true, round }),
        onSuccess: () => this.#loadPage([]),
      });
    return renderButton(text.rows.retryAll, confirmRetry, { scope: BULK_SCOPE });
  }
}
