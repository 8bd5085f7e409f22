// The throttle's limits and signals, merged over a job's nodes.

/** @import {Child} from "../dom.js" */
/** @import {Member, ThrottleSignal} from "../types.js" */

import { formatNumber } from "../format.js";
import { text } from "../messages/index.js";
import { renderNote } from "./widgets.js";

/**
 * One note for each database that has a limit, or a signal that is not healthy.
 * @type {(members: Member[]) => Child[]}
 */
export function renderThrottleNotes(members) {
  const reports = members.flatMap(({ throttle }) => throttle);
  return [...Map.groupBy(reports, ({ database }) => database)].map(([database, group]) => {
    const limits = group.flatMap(({ limit }) => limit ?? []);
    const signals = group.flatMap((report) => report.signals).toSorted((a, b) => (a.value ?? 0) - (b.value ?? 0));
    // The last entry of a key wins, which is the highest value that any node has read.
    const highest = new Map(signals.map((signal) => [`${signal.signal} ${signal.state}`, signal]));
    const totalRate = limits.reduce((sum, limit) => sum + limit.rows_per_second, 0);
    const cause = limits[0] && text.throttle.signals[limits[0].signal];
    const sentences = [
      database && `${database}:`,
      cause &&
        (totalRate > 0
          ? text.throttle.limited(cause, formatNumber(totalRate), limits.length)
          : text.throttle.stopped(cause, limits.length)),
      ...Array.from(highest.values(), formatSignal),
    ];
    return renderNote("warn", sentences.filter(Boolean).join(" "));
  });
}

/** @type {(signal: ThrottleSignal) => string} */
function formatSignal({ signal, state, value, limit, problem }) {
  const name = text.throttle.signals[signal];
  if (state === "unknown") return text.throttle.unknown(name, problem ?? text.unknown);
  /** @type {(amount: ?number) => string} */
  const formatAmount = (amount) => {
    if (amount === null) return text.unknown;
    return formatNumber(amount) + (signal === "replica_lag" || signal === "latency" ? " ms" : "");
  };
  return text.throttle.high(name, formatAmount(value), formatAmount(limit));
}
