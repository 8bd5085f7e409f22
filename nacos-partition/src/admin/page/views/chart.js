// A line chart over time.

import { h } from "../dom.js";
import { formatCompact, formatDuration, formatNumber, formatTime } from "../format.js";
import { text } from "../messages/index.js";

const MAX_WINDOW_MS = 15 * 60_000;

/**
 * Covers the last 1 to 15 minutes, with a tooltip for each point.
 * @param {{at: number, value: number}[]} samples
 * @param {number} now
 * @param {string} label
 * @returns {Element}
 */
export function renderChart(samples, now, label) {
  const ageMs = now - (samples[0]?.at ?? now);
  const windowMs = [1, 2, 5, 10].map((minutes) => minutes * 60_000).find((ms) => ms >= ageMs) ?? MAX_WINDOW_MS;
  const axisMax = computeAxisMax(Math.max(1, ...samples.map(({ value }) => value)));
  const points = samples.map(({ at, value }) => ({
    x: 100 - (100 * (now - at)) / windowMs,
    y: 100 - (100 * value) / axisMax,
    tooltip: `${formatTime(at)}: ${formatNumber(value)}`,
  }));
  const line = points.map(({ x, y }) => `${x.toFixed(2)},${y.toFixed(2)}`).join(" ");
  const hoverAreas = points.map(({ x, tooltip }, index) => {
    const left = points[index - 1]?.x ?? x;
    return h("rect", { x: left, width: Math.max(0, x - left), height: 100 }, h("title", {}, tooltip));
  });
  return h(
    "div.chart",
    {},
    h(
      "div.y-axis",
      {},
      [axisMax, axisMax / 2, 0].map((value) => h("span", {}, formatCompact(value))),
    ),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      h("path.grid", { d: "M0,0H100M0,50H100M0,100H100" }),
      points.length > 1 && [
        h("path.area", { d: `M${points[0]?.x},100 ${line}V100Z` }),
        h("path.curve", { d: `M${line}` }),
      ],
      hoverAreas,
    ),
    h("div.x-axis", {}, h("span", {}, text.time.ago(formatDuration(windowMs))), h("span", {}, text.time.now)),
  );
}

/**
 * The lowest round number that is at least `maxValue`.
 * @type {(maxValue: number) => number}
 */
function computeAxisMax(maxValue) {
  const magnitude = 10 ** Math.floor(Math.log10(maxValue));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= maxValue) ?? 10);
}
