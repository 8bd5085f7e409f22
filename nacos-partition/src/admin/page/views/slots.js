// How a job is divided: among its nodes, and among its databases.

/** @import {Database, Job, Member, Status} from "../types.js" */
/** @import {Severity} from "./widgets.js" */

import { h } from "../dom.js";
import { formatCount, formatDuration, formatNumber } from "../format.js";
import { text } from "../messages/index.js";
import { getLabel, getNodeColorClass, renderCard, renderNodeName, renderTable } from "./widgets.js";

/** A database's oldest count is mentioned beyond this age. */
const MAX_COUNT_AGE_MS = 30_000;

/** @type {Record<string, Severity>} */
const IDLE_SEVERITIES = {
  down: "bad",
  trouble: "bad",
  slowed: "bad",
  parked: "warn",
  blocked: "warn",
  not_in_nacos: "warn",
  other_definition: "warn",
};

/** @type {(status: Status, job: Job) => Element} */
export function renderSlots(status, job) {
  const segments = job.members.flatMap(({ node, host, address, slots, idle }) => {
    if (!slots) return [];
    const selector = `span.${idle?.reason === "down" ? "down" : getNodeColorClass(status, node)}`;
    const name = address ?? host ?? node;
    const attributes = { style: `flex-grow: ${slots.end - slots.start}`, title: name };
    return [h(selector, attributes, h("b", {}, formatSlotRange(slots)), h("code", {}, name))];
  });
  const rows = job.members.map((member) => [
    renderNodeName(status, member.node),
    formatSlotRange(member.slots),
    formatCount(member.backlog),
    ...[member.rate, member.in_flight, member.done, member.failed].map(formatNumber),
    renderActivity(member),
  ]);
  const { columns } = text;
  return renderCard(
    "slots",
    columns.slots,
    formatDivision(job),
    segments.length > 0 && h("div.slots", {}, segments),
    rows.length > 0 &&
      renderTable(
        [
          [columns.node, "heading"],
          [columns.slots],
          [columns.backlog, "number"],
          [columns.rate, "number"],
          [columns.inFlight, "number"],
          [columns.done, "number"],
          [columns.failed, "number"],
          [columns.activity, "wide"],
        ],
        rows,
      ),
  );
}

/** @type {(job: Job) => string} */
function formatDivision({ slots, databases, division, hashed, divided_by }) {
  if (slots === 0) return text.slots.unassigned;
  if (databases.length > 0) return text.slots.byShard;
  if (division === "blocks" || division === "rebalanced") return text.slots[division];
  return text.slots.byFormula(`${hashed ? `hash(${divided_by})` : divided_by} mod ${slots}`);
}

/** @type {(slots: Member["slots"]) => string} */
function formatSlotRange(slots) {
  if (!slots) return text.none;
  return slots.end - slots.start > 1 ? `${slots.start}–${slots.end - 1}` : String(slots.start);
}

/** @type {(member: Member) => Element} */
function renderActivity({ idle }) {
  if (!idle) return h("span", {}, text.slots.working);
  const severity = IDLE_SEVERITIES[idle.reason];
  return h(severity ? `span.toned.${severity}` : "span.dim", {}, getLabel(text.idleReasons, idle.reason, idle.message));
}

/** @type {(databases: Database[]) => Element} */
export function renderDatabases(databases) {
  const rows = databases.map((database) => [
    h("code", {}, database.name ?? "[database]"),
    formatNumber(database.shards),
    ...[database.backlog, database.retrying, database.parked].map(formatCount),
    renderDatabaseState(database),
  ]);
  const { columns, tabs } = text;
  return renderCard(
    "databases",
    text.databases.title,
    null,
    renderTable(
      [
        [columns.database, "heading"],
        [columns.shards, "number"],
        [columns.backlog, "number"],
        [tabs.retrying, "number"],
        [tabs.parked, "number"],
        [columns.state, "wide"],
      ],
      rows,
    ),
  );
}

/** @type {(database: Database) => Element} */
function renderDatabaseState({ unreadable, uncounted, age_ms }) {
  if (unreadable) return h("span.toned.bad", {}, text.databases.unreadable(formatNumber(unreadable)));
  if (uncounted) return h("span.toned.warn", {}, text.databases.uncounted(formatNumber(uncounted)));
  return h("span.dim", {}, age_ms > MAX_COUNT_AGE_MS ? text.databases.countAge(formatDuration(age_ms)) : text.ok);
}
