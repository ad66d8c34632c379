// How two versions of a job differ, as lines that read like the job's file.

import { h } from "../core/dom.js";

const SIGNS = { None: "", Added: "+", Deleted: "−", Edited: "~" };

/** @param {Diff} diff */
export function diffLines(diff) {
  const lines = contents(diff, 0);
  return lines.length > 0 ? h("div.diff", {}, lines) : h("p.empty", {}, "The definition is the same.");
}

/** @param {Diff["Type"]} type @param {number} depth @param {Content} text @param {string[]} [notes] */
function line(type, depth, text, notes = []) {
  const note = notes.length > 0 && h("em", {}, notes.join(", "));
  return h(
    "div",
    { class: type.toLowerCase() },
    h("span", {}, SIGNS[type]),
    h("span", { style: { "padding-left": `${depth * 2}ch` } }, text, note),
  );
}

/** @param {Diff} diff @param {number} depth @returns {Content[]} */
function contents(diff, depth) {
  const blocks = (/** @type {Diff[] | undefined} */ inner, /** @type {string} */ word) =>
    (inner ?? [])
      .filter((it) => it.Type !== "None")
      .flatMap((it) => [
        line(it.Type, depth, h("b", {}, word ? `${word} "${it.Name}"` : it.Name), it.Annotations),
        ...contents(it, depth + 1),
      ]);
  const fields = diff.Fields.filter(({ Type }) => Type !== "None").map(({ Type, Name, Old, New, Annotations }) => {
    const value =
      Type === "Edited" ? [h("del", {}, Old || '""'), " → ", h("ins", {}, New || '""')] : Old || New || '""';
    return line(Type, depth, [`${Name}: `, value], Annotations);
  });
  return [...fields, ...blocks(diff.Objects, ""), ...blocks(diff.TaskGroups, "group"), ...blocks(diff.Tasks, "task")];
}
