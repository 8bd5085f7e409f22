// The rounds tab: a scheduled job's history.

/** @import {Child} from "../dom.js" */
/** @import {Job, RoundList} from "../types.js" */

import { h } from "../dom.js";
import { formatDateTime, formatDuration, formatNumber } from "../format.js";
import { text } from "../messages/index.js";
import { formatRoute } from "../route.js";
import { renderTable } from "../views/widgets.js";
import { HistoryPanel } from "./history.js";

/** @type {(job: Job) => HistoryPanel<RoundList>} */
export const createRoundsPanel = (job) => new HistoryPanel("rounds", job, (list) => renderRounds(job.name, list));

/** @type {(job: string, list: RoundList) => Element} */
function renderRounds(job, { rounds }) {
  if (rounds.length === 0) return h("p.dim", {}, text.round.none);
  const rows = rounds.map((round) => {
    const { started_at, ended_at } = round;
    /** @type {(state: "parked" | "skipped") => Child} */
    const renderCount = (state) => {
      const href = formatRoute(job, state, { round: round.number });
      return round[state] > 0 ? h("a", { href }, formatNumber(round[state])) : "0";
    };
    return [
      String(round.number),
      formatDateTime(round.scheduled_at),
      text.round.triggers[round.trigger],
      started_at === null ? "–" : formatDateTime(started_at),
      ...(ended_at === null
        ? [text.round.inProgress, "–", "–", "–"]
        : [
            started_at === null ? "–" : formatDuration(ended_at - started_at),
            formatNumber(round.done),
            renderCount("parked"),
            renderCount("skipped"),
          ]),
    ];
  });
  const { columns, tabs } = text;
  return renderTable(
    [
      [columns.round],
      [columns.scheduled],
      [columns.trigger],
      [columns.started],
      [columns.duration],
      [columns.done, "number"],
      [tabs.parked, "number"],
      [tabs.skipped, "number"],
    ],
    rows,
  );
}
