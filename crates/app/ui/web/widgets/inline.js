// Inline elements for a line of text or a table's cell.

import { h } from "../core/dom.js";
import { date, percent, relative, share, short } from "../core/format.js";
import { to } from "../core/links.js";

/** @param {StatusLabel} statusLabel */
export function badge({ word, tone }) {
  return h("span.badge", { class: tone }, word);
}

/** @param {string} text */
export function tag(text) {
  return h("span.tag", {}, text);
}

/** @param {string[]} texts @param {number} [most] */
export function tags(texts, most = Infinity) {
  const rest = texts.length - most;
  return h("span.tags", {}, texts.slice(0, most).map(tag), rest > 0 && h("span.muted", {}, `+${rest}`));
}

/** @param {number | string | null | undefined} time */
export function when(time) {
  if (!time) return null;
  return h("time", { datetime: date(time).toISOString(), title: date(time).toLocaleString() }, relative(time));
}

/** @param {string} id */
export function allocLink(id) {
  return h("a.id", { href: to.alloc(id) }, short(id));
}

/**
 * With its environment, unless that is the default one.
 * @param {string} id
 * @param {string} namespace
 */
export function jobLink(id, namespace) {
  return [h("a.name", { href: to.job(id, namespace) }, id), namespace !== "default" && [" ", tag(namespace)]];
}

/**
 * Renders a message from the API, which has commands in backticks.
 * @param {string} text
 */
export function sentence(text) {
  return text.split("`").map((part, at) => (at % 2 === 1 ? h("code", {}, part) : part));
}

/**
 * Parts of a whole, side by side.
 * @param {number} total
 * @param {[number, Tone | "accent"][]} parts
 */
export function bar(total, parts) {
  const piece = (/** @type {[number, string]} */ [size, tone]) =>
    h("span", { class: tone, style: { width: `${Math.min(1, share(size, total)) * 100}%` } });
  return h("span.bar", { "aria-hidden": "true" }, parts.map(piece));
}

/**
 * How full something is.
 * @param {number} used
 * @param {number} total
 * @param {(size: number) => string} format
 */
export function meter(used, total, format, label = percent(share(used, total))) {
  const tone = share(used, total) >= 0.9 ? "warn" : "accent";
  return h(
    "span.meter",
    { title: `${format(used)} of ${format(total)}` },
    bar(total, [[used, tone]]),
    h("span", {}, label),
  );
}

/**
 * A large figure.
 * @param {string} label
 * @param {Content} figure
 * @param {Content} detail
 * @param {Content} [picture]
 */
export function stat(label, figure, detail, picture) {
  return h(
    "div.card.stat",
    {},
    h("div.muted", {}, label),
    h("div.figure", {}, figure),
    picture,
    h("small", {}, detail),
  );
}

/** @param {string} label @param {number} used @param {number} total @param {(size: number) => string} format */
export function utilization(label, used, total, format) {
  const picture = bar(total, [[used, share(used, total) >= 0.9 ? "warn" : "accent"]]);
  return stat(label, percent(share(used, total)), `${format(used)} of ${format(total)}`, picture);
}
