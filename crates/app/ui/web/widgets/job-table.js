// Jobs, each with its status.

import { h } from "../core/dom.js";
import { cpu, memory, number } from "../core/format.js";
import { to } from "../core/links.js";
import { TONES, ofJob } from "../core/status.js";
import { badge, bar, when } from "./inline.js";
import { sortedTable } from "./table.js";

/** @param {OverviewJob} job */
function progress(job) {
  if (job.Periodic || job.Parameterized || job.Finding?.Code === "stopped") return h("span.muted", {}, "–");
  const done = job.Type.endsWith("batch") ? job.Complete : 0;
  const total = job.Desired ?? job.Running + job.Starting + done;
  const picture = bar(Math.max(total, job.Running + job.Starting + done), [
    [done, "idle"],
    [job.Running, "good"],
    [job.Starting, "busy"],
  ]);
  return h("span.meter", {}, picture, h("span", {}, `${number(job.Running + done)}/${number(total)}`));
}

/** @type {import("./table.js").Column<OverviewJob>[]} */
const COLUMNS = [
  {
    title: "Name",
    class: "prose",
    order: (job) => job.ID,
    cell: (job) => h("a.name", { href: to.job(job.ID, job.Namespace) }, job.ID),
  },
  { title: "Environment", class: "minor", order: (job) => job.Namespace, cell: (job) => job.Namespace },
  {
    title: "Status",
    order: (job) => TONES.indexOf(ofJob(job).tone),
    cell: (job) => h("span", { title: job.Finding?.Message }, badge(ofJob(job))),
  },
  {
    title: "Type",
    class: "minor",
    order: (job) => job.Type,
    cell: (job) => (job.Periodic ? "periodic" : job.Parameterized ? "parameterized" : job.Type),
  },
  { title: "Allocations", order: (job) => job.Running, cell: progress },
  {
    title: "CPU",
    class: "minor figure",
    order: (job) => job.Allocated.CPU,
    cell: (job) => (job.Allocated.CPU ? cpu(job.Allocated.CPU) : ""),
  },
  {
    title: "Memory",
    class: "minor figure",
    order: (job) => job.Allocated.MemoryMB,
    cell: (job) => (job.Allocated.MemoryMB ? memory(job.Allocated.MemoryMB) : ""),
  },
  { title: "Submitted", class: "minor figure", order: (job) => job.SubmitTime, cell: (job) => when(job.SubmitTime) },
];

/** @param {View} view @param {OverviewJob[]} jobs @param {{none: Content, first?: string, without?: string}} options */
export function jobTable(view, jobs, { none, first, without }) {
  const columns = COLUMNS.filter((column) => column.title !== without);
  return sortedTable(view, "jobs", jobs, { columns, key: (job) => `${job.Namespace}/${job.ID}`, none }, first);
}
