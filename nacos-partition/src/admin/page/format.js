// Numbers, durations and times in the page's language.

/** @import {Count} from "./types.js" */

import { language, text } from "./messages/index.js";

const integerFormat = new Intl.NumberFormat(language, { maximumFractionDigits: 0 });
const fractionFormat = new Intl.NumberFormat(language, { maximumFractionDigits: 1 });
const compactFormat = new Intl.NumberFormat(language, { notation: "compact", maximumSignificantDigits: 3 });
const timeFormat = new Intl.DateTimeFormat(language, { timeStyle: "medium", hourCycle: "h23" });
const dateTimeFormat = new Intl.DateTimeFormat(language, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

/** @type {(value: number) => string} */
export const formatNumber = (value) => (Math.abs(value) < 10 ? fractionFormat : integerFormat).format(value);

/** @type {(value: number) => string} */
export const formatCompact = (value) => compactFormat.format(value);

/** @type {(at: number) => string} */
export const formatTime = (at) => timeFormat.format(at);

/** @type {(at: number) => string} */
export const formatDateTime = (at) => dateTimeFormat.format(at);

/** @type {(count: Count) => string} */
export function formatCount({ kind, rows = 0 }) {
  const exact = formatNumber(rows);
  return { exact, estimate: `≈ ${formatCompact(rows)}`, at_least: `${exact}+`, unknown: text.unknown }[kind];
}

/** @type {(milliseconds: number) => string} */
export function formatDuration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 120) return text.time.seconds(seconds);
  if (seconds < 7200) return text.time.minutes(Math.round(seconds / 60));
  return seconds < 172_800 ? text.time.hours(Math.round(seconds / 3600)) : text.time.days(Math.round(seconds / 86_400));
}

/** @type {(at: number, now: number) => string} */
export const formatAge = (at, now) => text.time.ago(formatDuration(now - at));

/** @type {(at: number, now: number) => string} */
export const formatDueTime = (at, now) => (at > now ? text.time.after(formatDuration(at - now)) : text.time.now);
