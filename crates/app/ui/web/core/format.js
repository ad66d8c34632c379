// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const number = whole.format;

/**
 * Texts in the order of their keys have `node-9` before `node-10`. Far quicker than a collator on a long list.
 * @param {string} text
 */
export function sortKey(text) {
  return text.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
}

/** @param {string | number} a @param {string | number} b */
export function compare(a, b) {
  return a < b ? -1 : Number(a > b);
}

/** @param {number} count @param {string} noun */
export function counted(count, noun, plural = `${noun}s`) {
  return `${number(count)} ${count === 1 ? noun : plural}`;
}

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step))));
  const size = value / step ** power;
  return `${size >= 1000 ? number(Math.round(size)) : brief.format(Number(size.toFixed(2)))} ${units[power]}`;
}

/** @param {number} mebibytes */
export function memory(mebibytes) {
  return scaled(mebibytes, 1024, ["MiB", "GiB", "TiB", "PiB"]);
}

/** @param {number} megahertz */
export function cpu(megahertz) {
  return scaled(Math.round(megahertz), 1000, ["MHz", "GHz", "THz"]);
}

/** @param {number} part @param {number} total */
export function share(part, total) {
  return total > 0 ? part / total : 0;
}

/** @param {number} fraction */
export function percent(fraction) {
  return fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(fraction * 100)}%`;
}

/**
 * The API gives times as nanoseconds or as text.
 * @param {number | string} time
 */
export function date(time) {
  return new Date(typeof time === "number" ? time / 1e6 : time);
}

/** @param {number} seconds */
export function span(seconds) {
  /** @type {[number, string][]} */
  const units = [
    [86_400, "d"],
    [3600, "h"],
    [60, "m"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= (size === 60 ? size : 2 * size)) ?? [1, "s"];
  return `${Math.floor(seconds / size)}${unit}`;
}

/** @param {number | string} time */
export function relative(time) {
  const seconds = (Date.now() - date(time).getTime()) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  return seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds)}`;
}

/** @param {string} id */
export function short(id) {
  return id.slice(0, 8);
}

/** @param {string} host @param {number} port */
export function address(host, port) {
  return `${host.includes(":") ? `[${host}]` : host}${port ? `:${port}` : ""}`;
}

/** @template T @param {T[]} items @param {(item: T) => number} of */
export function sum(items, of) {
  return items.reduce((total, item) => total + of(item), 0);
}
