// Allocations, newest first. There may be very many, so the server filters them and cuts the pages.

import { withParams } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, short, sum } from "../core/format.js";
import { to } from "../core/links.js";
import { ofAlloc } from "../core/status.js";
import { choice } from "./filters.js";
import { allocLink, badge, tag, when } from "./inline.js";
import { loaded } from "./layout.js";
import { PAGE_ROWS, pager, table } from "./table.js";

const STATUSES = ["running", "pending", "complete", "failed", "lost", "unknown"];

/** @type {import("./table.js").Column<Alloc>[]} */
const COLUMNS = [
  { title: "ID", cell: (alloc) => allocLink(alloc.ID) },
  {
    title: "Name",
    class: "prose",
    cell: (alloc) => [alloc.Name, alloc.DeploymentStatus?.Canary && [" ", tag("canary")]],
  },
  { title: "Environment", class: "minor", cell: (alloc) => alloc.Namespace },
  { title: "Status", cell: (alloc) => badge(ofAlloc(alloc)) },
  {
    title: "Node",
    class: "minor",
    cell: (alloc) => h("a", { href: to.node(alloc.NodeID) }, alloc.NodeName || short(alloc.NodeID)),
  },
  { title: "Version", class: "minor figure", cell: (alloc) => alloc.JobVersion },
  {
    title: "Restarts",
    class: "minor figure",
    cell: (alloc) => sum(Object.values(alloc.TaskStates), (task) => task.Restarts),
  },
  { title: "Created", class: "minor figure", cell: (alloc) => when(alloc.CreateTime) },
];

/** @param {View} view */
export function allocStatusFilter(view) {
  return choice(view, "status", "Status", [
    ["", "Any status"],
    ...STATUSES.map((it) => /** @type {[string, string]} */ ([it, it])),
  ]);
}

/**
 * @param {View} view
 * @param {string} path a route that lists allocations
 * @param {{trigger?: Live<unknown>, without?: string, rows?: number}} options with a trigger it holds no connection
 */
export function allocTable(view, path, { trigger, without, rows = PAGE_ROWS } = {}) {
  const filter = STATUSES.includes(view.param("status")) ? `ClientStatus == ${view.param("status")}` : "";
  const state = view.keep(`pages ${path} ${filter}`, () => ({ starts: /** @type {string[]} */ ([]) }));
  const { starts } = state;
  const paged = withParams(path, { filter, reverse: "true", per_page: rows, next_token: starts.at(-1) });
  /** @type {Live<Alloc[]>} */
  const live = trigger ? view.refetchAfter(paged, trigger) : view.watch(paged);
  const content = loaded(live, (allocs) => {
    const { nextToken } = live;
    const previous = starts.length > 0 && (() => view.change(state, { starts: starts.slice(0, -1) }));
    const next = !!nextToken && (() => view.change(state, { starts: [...starts, nextToken] }));
    const columns = COLUMNS.filter((column) => column.title !== without);
    return [
      table(allocs, {
        columns,
        key: (alloc) => alloc.ID,
        none: filter ? "No allocation has this status." : "There are no allocations.",
      }),
      pager(`Page ${number(starts.length + 1)}`, previous, next),
    ];
  });
  return { live, content };
}
