// The instances of services, with their health.

import { h } from "../core/dom.js";
import { address, short } from "../core/format.js";
import { to } from "../core/links.js";
import { statusLabel } from "../core/status.js";
import { allocLink, badge, tags } from "./inline.js";
import { sortedTable } from "./table.js";

/**
 * One whose checks pass is still unhealthy if its node is silent or it is being stopped.
 * @param {Instance} it
 */
const health = (it) => statusLabel(it.Healthy ? "healthy" : it.Status === "passing" ? "unavailable" : it.Status);

/** @type {import("./table.js").Column<Instance>[]} */
const COLUMNS = [
  {
    title: "Service",
    class: "prose",
    order: (it) => it.ServiceName,
    cell: (it) => h("a.name", { href: to.service(it.ServiceName, it.Namespace) }, it.ServiceName),
  },
  {
    title: "Address",
    order: (it) => address(it.Address, it.Port),
    cell: (it) => h("span.id", {}, address(it.Address, it.Port)),
  },
  { title: "Health", order: (it) => health(it).word, cell: (it) => badge(health(it)) },
  { title: "Job", class: "minor", cell: (it) => h("a", { href: to.job(it.JobID, it.Namespace) }, it.JobID) },
  { title: "Allocation", cell: (it) => allocLink(it.AllocID) },
  { title: "Node", class: "minor", cell: (it) => h("a.id", { href: to.node(it.NodeID) }, short(it.NodeID)) },
  { title: "Tags", class: "minor prose", cell: (it) => tags(it.Tags) },
];

/**
 * @param {View} view
 * @param {Instance[]} instances
 * @param {string} without a column that is redundant on this page
 */
export function instanceTable(view, instances, without) {
  const columns = COLUMNS.filter((column) => column.title !== without);
  return sortedTable(view, "instances", instances, { columns, key: (it) => it.ID, none: "No instance is registered." });
}
