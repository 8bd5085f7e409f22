// The explain tab: the state of one row, by its key.

/** @import {Child} from "../dom.js" */
/** @import {Explanation, Job, RowAction, Status} from "../types.js" */

import { sendCommand } from "../commands.js";
import { h, renderForm } from "../dom.js";
import { formatDateTime, formatDueTime, formatDuration } from "../format.js";
import { text } from "../messages/index.js";
import { Query } from "../query.js";
import { formatRoute } from "../route.js";
import { formatFailureDetails } from "../views/failed-row.js";
import {
  renderBadge,
  renderButton,
  renderNodeName,
  renderNote,
  renderQuery,
  renderTextInput,
} from "../views/widgets.js";

const SCOPE = "explain";
const CONDITION_SEVERITIES = { true: "good", false: "warn", null: "warn", error: "bad" };

export class ExplainPanel {
  /** @type {Query<Explanation>} */
  #query = new Query("explain");
  #jobName;
  #key;
  #shard;

  /**
   * @param {Job} job
   * @param {URLSearchParams} parameters
   */
  constructor(job, parameters) {
    this.#jobName = job.name;
    this.#key = parameters.get("key");
    this.#shard = parameters.get("shard");
    if (this.#key !== null) this.#query.load({ job: job.name, key: this.#key, shard: this.#shard });
  }

  /** @type {(status: Status, job: Job) => Element} */
  render(status, job) {
    /** @type {(fields: Record<string, string>) => void} */
    const explainRow = ({ key, shard }) => {
      const route = formatRoute(job.name, "explain", { key, shard: shard?.trim() || null });
      if (key === this.#key && (shard?.trim() || null) === this.#shard) this.#query.reload();
      else location.hash = route;
    };
    return h(
      "section.card",
      { id: "explain" },
      renderForm(
        "form.search",
        {},
        explainRow,
        renderTextInput(text.columns.key, { name: "key", value: this.#key }),
        job.databases.length > 0 && renderTextInput(text.explain.shardHint, { name: "shard", value: this.#shard }),
        h("button.primary", {}, text.tabs.explain),
      ),
      this.#key === null
        ? h("p.dim", {}, text.explain.hint)
        : renderQuery(this.#query, (row) => [
            h(
              "div.toolbar",
              {},
              h("div.row", {}, h("h3", {}, h("code", {}, row.key)), renderBadge(row.state)),
              this.#renderButtons(row),
            ),
            h("p", {}, text.explain.states[row.state]),
            h(
              "div.stack",
              {},
              row.problems.map((problem) => renderNote("warn", problem)),
            ),
            renderFacts(status, job, row),
          ]),
    );
  }

  /** @type {(row: Explanation) => Element} */
  #renderButtons({ key, shard, work, failure }) {
    const isSkipped = failure?.state === "skipped";
    /** @type {(action: RowAction, isAllowed: boolean) => Element} */
    const renderActionButton = (action, isAllowed) => {
      const applyAction = async () => {
        await sendCommand(SCOPE, { job: this.#jobName, action, keys: [key], shard, round: failure?.round });
        await this.#query.reload();
      };
      return renderButton(text.actions[action], applyAction, {
        scope: SCOPE,
        isDisabled: !isAllowed || this.#query.isLoading,
      });
    };
    return h(
      "div.row",
      {},
      renderActionButton("retry", failure !== null && !isSkipped),
      renderActionButton("skip", (work || failure !== null) && !isSkipped),
      renderActionButton("unskip", isSkipped),
    );
  }
}

/** @type {(status: Status, job: Job, row: Explanation) => Element} */
function renderFacts(status, job, row) {
  const { now, shard, filter, conditions, due_at, running, owner, behind, paused, read_error, failure } = row;
  const labels = text.explain.facts;
  /** @type {[label: string, content: Child | Child[]][]} */
  const facts = [
    [labels.shard, shard],
    [labels.reason, !row.work && h("span", { lang: "en" }, row.reason)],
    [labels.filter, filter && h("code", {}, filter)],
    [labels.conditions, conditions.length > 0 && conditions.map(renderCondition)],
    [labels.due, due_at !== null && `${formatDateTime(due_at)} · ${formatDueTime(due_at, now)}`],
    [labels.running, running && [renderNodeName(status, running.node), ` · ${formatDuration(running.duration_ms)}`]],
    [labels.owner, owner && [renderNodeName(status, owner.node), ` · ${text.explain.slot(owner.slot, owner.slots)}`]],
    [
      labels.behind,
      behind !== null && h("a", { href: formatRoute(job.name, "explain", { key: behind, shard }) }, behind),
    ],
    [labels.paused, paused],
    [labels.readError, read_error && h("code.error", {}, read_error)],
    [labels.failure, failure && [h("p", {}, formatFailureDetails(failure)), h("code.error", {}, failure.error)]],
    [labels.readAt, formatDateTime(now)],
  ];
  return h(
    "dl",
    {},
    facts.flatMap(([label, content]) => (content ? [h("dt.dim", {}, label), h("dd", {}, content)] : [])),
  );
}

/** @type {(condition: Explanation["conditions"][number]) => Element} */
function renderCondition({ sql, value, error }) {
  return h(
    "p.condition",
    {},
    h(`span.badge.${CONDITION_SEVERITIES[value]}`, {}, value),
    h("code", {}, sql),
    error && h("code.error", {}, error),
  );
}
