// The add-ons of one environment: its modules, and the queues that they converge through.

import { url } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, number } from "../core/format.js";
import { to } from "../core/links.js";
import { choice, environmentOptions } from "../widgets/filters.js";
import { badge, sentence, tags, when } from "../widgets/inline.js";
import { card, empty, heading, loaded, notice, pageOf } from "../widgets/layout.js";
import { table } from "../widgets/table.js";

const MAX_TASKS = 20;

/** @type {Record<string, Tone>} */
const STATES = {
  ready: "good",
  converging: "busy",
  running: "busy",
  removing: "busy",
  deleting: "busy",
  failing: "bad",
};
/** @type {Record<string, string>} */
const ABSENT = {
  none: "This environment has no add-ons. Give it some with `tarpan addon apply DIR`.",
  off: "Add-ons are off. Turn them on with `addons { enabled = true }` in the `server` block.",
};

const state = (/** @type {string} */ word) => badge({ word, tone: STATES[word] ?? "idle" });

/** @param {View} view */
export function addonsPage(view) {
  const options = environmentOptions(view).sort(([a], [b]) => Number(b === "default") - Number(a === "default"));
  const namespace = view.param("namespace") || options[0]?.[0] || "default";
  /** @type {Live<Addons>} */
  const live = view.poll(url`/v1/addons?namespace=${namespace}`);
  if (live.error?.status === 403 && options.length === 0) return pageOf(view, "Add-ons", live, () => null);
  const hasAny = live.value && !ABSENT[live.value.State];
  const actions = options.length > 1 && choice(view, "namespace", "Environment", options);
  const body = (/** @type {Addons} */ addons) => [
    addons.Error && notice("bad", h("pre", {}, addons.Error)),
    card("Modules", modules(addons.Modules, namespace)),
    card("Queues", loaded(view.poll(url`/v1/addons/queues?namespace=${namespace}`), queues)),
  ];
  return [
    heading(view, { title: "Add-ons", beside: hasAny && live.value && state(live.value.State), actions }),
    hasAny
      ? loaded(live, body)
      : card(
          "",
          loaded(live, (addons) => empty(sentence(ABSENT[addons.State]))),
        ),
  ];
}

/** @param {Module[]} all @param {string} namespace */
function modules(all, namespace) {
  const retry = (/** @type {Module} */ it) =>
    it.Failures > 0 &&
    h("div.muted", {}, counted(it.Failures, "failure"), it.RetryTime && ["; next try ", when(it.RetryTime)]);
  /** @type {import("../widgets/table.js").Column<Module>[]} */
  const columns = [
    { title: "Name", cell: (it) => h("span.name", {}, it.Name) },
    { title: "State", cell: (it) => state(it.State) },
    {
      title: "Jobs",
      class: "minor prose",
      cell: (it) =>
        h(
          "span.tags",
          {},
          it.Jobs.map((id) => h("a", { href: to.job(id, namespace) }, id)),
        ),
    },
    { title: "Hooks", class: "minor prose", cell: (it) => tags(it.Hooks, 4) },
    { title: "Note", class: "prose", cell: (it) => [it.Error || h("span.muted", {}, it.Reason), retry(it)] },
  ];
  return table(all, { columns, key: (it) => it.Name, none: "There are none." });
}

/** @param {Queue[]} all */
function queues(all) {
  const items = all.map(({ Name, Length, Tasks }) => {
    const tasks = Tasks.slice(0, MAX_TASKS).map((task) => {
      const about = [
        task.Module,
        task.Hook,
        task.Contexts > 1 && counted(task.Contexts, "event"),
        task.Failures > 0 && counted(task.Failures, "failure"),
      ];
      const word = task.Failures > 0 && task.State !== "running" ? "failing" : task.State;
      return h(
        "li",
        {},
        state(word),
        " ",
        h("span.name", {}, task.Type),
        " ",
        h("span.muted", {}, about.filter(Boolean).join(" · ")),
        task.Error && h("p.muted", {}, task.Error),
      );
    });
    const rest = Length - tasks.length;
    return h(
      "li",
      { key: Name },
      h("div.line", {}, h("span.name", {}, Name), h("span.muted", {}, Length > 0 ? counted(Length, "task") : "idle")),
      Length > 0 && h("ol.queue", {}, tasks, rest > 0 && h("li.muted", {}, `and ${number(rest)} more`)),
    );
  });
  return items.length > 0 ? h("ul.items", {}, items) : empty("There are none.");
}
