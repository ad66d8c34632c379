// The last minutes of a figure. The agents keep no history, so it starts when the page is opened.

import { h } from "../core/dom.js";

const WINDOW_MS = 120_000;
const MIN_WINDOW_MS = 20_000;
const [WIDTH, HEIGHT] = [600, 100];

/**
 * @param {View} view
 * @param {Live<unknown>} source each of its answers gives a point
 * @param {{key: string, label: string, value: number | undefined, limit: number, limitIs: string, format: (size:
 *   number) => string}} figure
 */
export function plot(view, source, { key, label, value, limit, limitIs, format }) {
  const history = view.keep(`plot ${key} ${label}`, () => ({
    answers: 0,
    points: /** @type {[number, number][]} */ ([]),
  }));
  if (source.answers !== history.answers && value !== undefined) {
    history.answers = source.answers;
    history.points = [...history.points.filter(([time]) => time > Date.now() - WINDOW_MS), [Date.now(), value]];
  }
  const { points } = history;
  const [start, end] = [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0];
  const width = Math.max(MIN_WINDOW_MS, end - start);
  const peak = Math.max(0, ...points.map(([, size]) => size));
  const x = (/** @type {number} */ time) => (WIDTH * (1 - (end - time) / width)).toFixed(1);
  const y = (/** @type {number} */ size) => (HEIGHT * (1 - size / (1.1 * Math.max(limit, peak) || 1))).toFixed(1);
  const curve = points.map(([time, size], at) => `${at === 0 ? "M" : "L"}${x(time)} ${y(size)}`).join("");
  const now = value === undefined ? "–" : format(value);
  return h(
    "figure.plot",
    {},
    h(
      "figcaption",
      {},
      h("span.muted", {}, label),
      h("b", {}, now),
      h("span.muted", {}, `of ${format(limit)} ${limitIs}`),
    ),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${label}: ${now}` },
      h("line.limit", { x1: 0, x2: WIDTH, y1: y(limit), y2: y(limit) }),
      h("path.area", { d: curve && `${curve}V${HEIGHT}H${x(start)}Z` }),
      h("path.curve", { d: curve && `${curve}h0` }),
    ),
    h(
      "div.axis",
      {},
      h("span", {}, `${Math.round(width / 1000)}s ago`),
      h("span", {}, `peak ${format(peak)}`),
      h("span", {}, "now"),
    ),
  );
}
