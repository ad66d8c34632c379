// The list of nodes.

import { h } from "../core/dom.js";
import { cpu, memory, number, share } from "../core/format.js";
import { to } from "../core/links.js";
import { TONES, ofNode } from "../core/status.js";
import { statusFilter, textFilter, textMatcher, toolbar } from "../widgets/filters.js";
import { badge, meter } from "../widgets/inline.js";
import { card, heading, pageOf } from "../widgets/layout.js";
import { sortedTable } from "../widgets/table.js";

/** @typedef {import("../widgets/table.js").Column<OverviewNode>} Column */

/** @param {string} title @param {keyof Resources} what @param {typeof cpu} format @returns {Column} */
function utilization(title, what, format, kind = "") {
  const order = (/** @type {OverviewNode} */ node) => share(node.Allocated[what], node.Capacity[what]);
  return { title, class: kind, order, cell: (node) => meter(node.Allocated[what], node.Capacity[what], format) };
}

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "Name",
    class: "prose",
    order: (node) => node.Name,
    cell: (node) => h("a.name", { href: to.node(node.ID) }, node.Name),
  },
  { title: "Status", order: (node) => TONES.indexOf(ofNode(node).tone), cell: (node) => badge(ofNode(node)) },
  { title: "Datacenter", class: "minor", order: (node) => node.Datacenter, cell: (node) => node.Datacenter },
  { title: "Pool", class: "minor", order: (node) => node.NodePool, cell: (node) => node.NodePool },
  utilization("CPU", "CPU", cpu, "minor"),
  utilization("Memory", "MemoryMB", memory),
  { title: "Allocations", class: "minor figure", order: (node) => node.Allocs, cell: (node) => number(node.Allocs) },
];

/** @param {View} view */
export function nodesPage(view) {
  /** @type {Live<OverviewNode[]>} */
  const nodes = view.watchChanges("/v1/overview/nodes");
  return pageOf(view, "Nodes", nodes, (all) => {
    const [matches, status] = [textMatcher(view), view.param("status")];
    const shown = view.memo("shown", [all, location.search], () =>
      all.filter(
        (node) =>
          matches(node.Name, node.Datacenter, node.NodePool, node.ID) && (!status || ofNode(node).word === status),
      ),
    );
    const none = all.length > 0 ? "No node matches." : "No node has joined yet.";
    return [
      heading(view, { title: "Nodes" }),
      toolbar(textFilter(view, "Filter nodes"), statusFilter(view, all.map(ofNode))),
      card("", sortedTable(view, "nodes", shown, { columns: COLUMNS, key: (node) => node.ID, none }, "Status")),
    ];
  });
}
