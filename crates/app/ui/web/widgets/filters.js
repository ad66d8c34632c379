// Controls that narrow a list. Their values are the address's parameters, so a narrowed list can be linked to.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { TONES } from "../core/status.js";

/** @param {Content[]} controls */
export function toolbar(...controls) {
  return h("div.toolbar", {}, controls);
}

/** @param {View} view @param {string} label */
export function textFilter(view, label) {
  const oninput = (/** @type {any} */ event) => view.setParams({ q: event.target.value });
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: view.param("q"), oninput });
}

/**
 * Whether some of the texts hold each word of the text filter.
 * @param {View} view
 */
export function textMatcher(view) {
  const words = view.param("q").toLowerCase().split(/\s+/).filter(Boolean);
  return (/** @type {string[]} */ ...texts) =>
    words.every((word) => texts.some((it) => it.toLowerCase().includes(word)));
}

/**
 * @param {View} view
 * @param {string} param
 * @param {string} label
 * @param {[string, string][]} options value and text
 */
export function choice(view, param, label, options) {
  const value = view.param(param) || options[0][0];
  const onchange = (/** @type {any} */ event) => view.setParams({ [param]: event.target.value });
  const all = options.some(([it]) => it === value) ? options : options.concat([[value, value]]);
  const items = all.map(([it, text]) => h("option", { key: it, value: it }, text));
  return h("select", { "aria-label": label, value, onchange }, items);
}

/**
 * The names of the environments that the caller may see.
 * @param {View} view
 * @returns {[string, string][]}
 */
export function environmentOptions(view) {
  /** @type {Live<{Name: string}[]>} */
  const namespaces = view.refetchAfter("/v1/namespaces");
  return (namespaces.value ?? []).map(({ Name }) => [Name, Name]);
}

/** @param {View} view */
export function environmentFilter(view) {
  const options = environmentOptions(view);
  const isUseful = options.length > 1 || view.param("namespace") !== "";
  return isUseful && choice(view, "namespace", "Environment", [["", "All environments"], ...options]);
}

/**
 * For the API's `namespace`.
 * @param {View} view
 */
export function chosenEnvironment(view) {
  return view.param("namespace") || "*";
}

/**
 * A button for each status that occurs, with its count.
 * @param {View} view
 * @param {StatusLabel[]} statusLabels
 */
export function statusFilter(view, statusLabels) {
  const chosen = view.param("status");
  /** @type {Map<string, {tone: Tone, count: number}>} */
  const counts = new Map(chosen ? [[chosen, { tone: "idle", count: 0 }]] : []);
  for (const { word, tone } of statusLabels) counts.set(word, { tone, count: (counts.get(word)?.count ?? 0) + 1 });
  const chips = [...counts]
    .sort(([a, one], [b, other]) => TONES.indexOf(one.tone) - TONES.indexOf(other.tone) || a.localeCompare(b))
    .map(([word, { tone, count }]) => {
      const onclick = () => view.setParams({ status: word === chosen ? "" : word });
      return h(
        "button.chip",
        { key: word, class: tone, "aria-pressed": `${word === chosen}`, onclick },
        `${number(count)} ${word}`,
      );
    });
  return h("div.chips", { role: "group", "aria-label": "Status" }, chips);
}
