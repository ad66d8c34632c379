// The list of environments, with how much of its quota each uses.

import { h } from "../core/dom.js";
import { cpu, memory, number, sum } from "../core/format.js";
import { to } from "../core/links.js";
import { TONES, statusLabel } from "../core/status.js";
import { statusFilter, textFilter, textMatcher, toolbar } from "../widgets/filters.js";
import { badge, meter, when } from "../widgets/inline.js";
import { card, heading, pageOf } from "../widgets/layout.js";
import { sortedTable } from "../widgets/table.js";

/** @type {[string, keyof QuotaAmounts, (size: number) => string][]} */
export const MEASURES = [
  ["CPU", "CPU", cpu],
  ["Memory", "MemoryMB", memory],
  ["Allocations", "Allocs", number],
];

/** @param {Environment} environment */
export function ofEnvironment({ Life, Suspended }) {
  return statusLabel(Life === "alive" && Suspended ? "suspended" : Life);
}

const restarts = (/** @type {Environment} */ it) => sum(it.Workers, (worker) => worker.Restarts);

/** @type {import("../widgets/table.js").Column<Environment>[]} */
const COLUMNS = [
  {
    title: "Name",
    class: "prose",
    order: (it) => it.Name,
    cell: (it) => h("a.name", { href: to.environment(it.Name) }, it.Name),
  },
  { title: "Status", order: (it) => TONES.indexOf(ofEnvironment(it).tone), cell: (it) => badge(ofEnvironment(it)) },
  ...MEASURES.map(([title, what, format]) => ({
    title,
    class: what === "MemoryMB" ? "" : "minor",
    order: (/** @type {Environment} */ it) => it.Usage[what],
    cell: (/** @type {Environment} */ { Usage, Quota }) =>
      Quota[what] > 0 ? meter(Usage[what], Quota[what], format) : format(Usage[what]),
  })),
  { title: "Worker restarts", class: "minor figure", order: restarts, cell: (it) => number(restarts(it)) },
  {
    title: "Expires",
    class: "minor figure",
    order: (it) => it.ExpiresAt ?? "never",
    cell: (it) => when(it.ExpiresAt) ?? h("span.muted", {}, "never"),
  },
];

/** @param {View} view */
export function environmentsPage(view) {
  // Usage and workers change without a write to the environment, so a blocking query would miss them.
  /** @type {Live<Environment[]>} */
  const environments = view.poll("/v1/environments");
  return pageOf(view, "Environments", environments, (all) => {
    const [matches, status] = [textMatcher(view), view.param("status")];
    const shown = all.filter(
      (it) => matches(it.Name, it.Description) && (!status || ofEnvironment(it).word === status),
    );
    return [
      heading(view, { title: "Environments" }),
      toolbar(textFilter(view, "Filter environments"), statusFilter(view, all.map(ofEnvironment))),
      card(
        "",
        sortedTable(view, "environments", shown, {
          columns: COLUMNS,
          key: (it) => it.Name,
          none: "No environment matches.",
        }),
      ),
    ];
  });
}
