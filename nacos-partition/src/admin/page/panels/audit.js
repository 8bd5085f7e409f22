// The audit tab: the operator actions on a job.

/** @import {AuditEntry, AuditList, Job} from "../types.js" */

import { h } from "../dom.js";
import { formatDateTime } from "../format.js";
import { text } from "../messages/index.js";
import { getLabel, renderTable } from "../views/widgets.js";
import { HistoryPanel } from "./history.js";

/** @type {(job: Job) => HistoryPanel<AuditList>} */
export const createAuditPanel = (job) => new HistoryPanel("audit", job, renderAuditList);

/** @type {(list: AuditList) => Element} */
function renderAuditList({ entries }) {
  if (entries.length === 0) return h("p.dim", {}, text.audit.none);
  const rows = entries.map(({ at, action, arguments: words, source, outcome }) => [
    formatDateTime(at),
    [h("b", {}, getLabel(text.actions, action)), " ", h("code", {}, words.map(quoteArgument).join(" "))],
    [
      getLabel(text.audit.channels, source.channel),
      " ",
      h("code.dim", {}, [source.user, source.host].filter(Boolean).join("@")),
    ],
    renderOutcome(outcome),
  ]);
  const { columns } = text;
  return renderTable(
    [
      [columns.time, "heading"],
      [columns.action, "wrap"],
      [columns.source, "wrap"],
      [columns.result, "wrap"],
    ],
    rows,
  );
}

/** @type {(word: string) => string} */
const quoteArgument = (word) => (/^\S+$/.test(word) ? word : JSON.stringify(word));

/** @type {(outcome: AuditEntry["outcome"]) => Element} */
function renderOutcome(outcome) {
  if (!outcome) return h("span.toned.warn", {}, text.unknown);
  return h(outcome.ok ? "span.dim" : "span.toned.bad", { lang: "en" }, outcome.message);
}
