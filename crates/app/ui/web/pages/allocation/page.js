// One allocation, with one of its tasks in detail.

import { call, url } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { address, cpu, memory, short } from "../../core/format.js";
import { to } from "../../core/links.js";
import { ofAlloc, statusLabel } from "../../core/status.js";
import { actionButton, helpText } from "../../widgets/action.js";
import { allocLink, badge, tag, when } from "../../widgets/inline.js";
import { card, facts, heading, padded, pageOf, tabs } from "../../widgets/layout.js";
import { plot } from "../../widgets/plot.js";
import { table } from "../../widgets/table.js";
import { logsCard } from "./logs.js";

/**
 * @param {View} view
 * @param {string} id
 * @param {string} named a task, or nothing for the first
 */
export function allocationPage(view, id, named) {
  /** @type {Live<FullAlloc>} */
  const live = view.watch(url`/v1/allocation/${id}`);
  return pageOf(view, `Allocation ${short(id)}`, live, (alloc) => {
    const names = Object.keys(alloc.AllocatedResources.Tasks);
    const task = names.includes(named) ? named : view.keep("first task", () => defaultTask(alloc, names));
    /** @type {TaskState | undefined} */
    const state = alloc.TaskStates[task];
    const isWanted = alloc.DesiredStatus === "run" && ["running", "pending"].includes(alloc.ClientStatus);
    const entry = (/** @type {string} */ name) => ({
      label: name,
      href: url`/ui/allocations/${id}/${name}`,
      isCurrent: name === task,
    });
    return [
      heading(view, {
        title: alloc.Name,
        above: [
          ["Jobs", "/ui/jobs"],
          [alloc.JobID, to.job(alloc.JobID, alloc.Namespace)],
        ],
        beside: [badge(ofAlloc(alloc)), alloc.DeploymentStatus?.Canary && tag("canary")],
        actions: isWanted && actions(alloc),
      }),
      card("", padded(about(alloc))),
      names.length > 1 && tabs(names.map(entry)),
      state?.State === "running" && usage(view, alloc, task),
      logsCard(view, alloc, task),
      isWanted && checks(view, alloc, live),
      events(task, state),
    ];
  });
}

/** @param {FullAlloc} alloc @param {string[]} names */
function defaultTask({ TaskStates }, names) {
  return (
    names.find((name) => TaskStates[name]?.Failed) ??
    names.find((name) => TaskStates[name]?.State === "running") ??
    names[0]
  );
}

/** @param {FullAlloc} alloc */
function about(alloc) {
  const ports = alloc.AllocatedResources.Shared.Ports.map(({ Label, HostIP, Value, To }) =>
    h("div", {}, `${Label} `, h("span.id", {}, address(HostIP, Value), To > 0 && ` → ${To}`)),
  );
  return facts([
    ["ID", h("span.id", {}, alloc.ID)],
    ["Environment", alloc.Namespace],
    ["Node", h("a", { href: to.node(alloc.NodeID) }, alloc.NodeName || short(alloc.NodeID))],
    ["Job version", alloc.JobVersion],
    ["Created", when(alloc.CreateTime)],
    ["Ports", ports.length > 0 && ports],
    ["Replaces", alloc.PreviousAllocation && allocLink(alloc.PreviousAllocation)],
    ["Replaced by", alloc.NextAllocation && allocLink(alloc.NextAllocation)],
    ["Stopped because", alloc.DesiredStatus !== "run" && alloc.DesiredDescription],
  ]);
}

/** @param {FullAlloc} alloc */
function actions({ ID, Name, Namespace }) {
  return [
    actionButton({
      label: "Restart",
      question: `Restart ${Name}?`,
      detail: helpText("Its running tasks stop and start again on the same node."),
      run: () => call("PUT", url`/v1/client/allocation/${ID}/restart?namespace=${Namespace}`, {}),
      done: `Restarted ${Name}.`,
    }),
    actionButton({
      label: "Stop",
      look: "danger",
      question: `Stop ${Name}?`,
      detail: helpText("If its job still needs it, a new allocation takes its place, perhaps on another node."),
      run: () => call("PUT", url`/v1/allocation/${ID}/stop?namespace=${Namespace}`),
      done: `Stopping ${Name}.`,
    }),
  ];
}

/** @param {View} view @param {FullAlloc} alloc @param {string} task */
function usage(view, alloc, task) {
  /** @type {Live<AllocStats>} */
  const stats = view.poll(url`/v1/client/allocation/${alloc.ID}/stats`);
  const used = stats.value?.Tasks[task]?.ResourceUsage;
  const { Cpu, Memory } = alloc.AllocatedResources.Tasks[task];
  const mebibytes = used && (used.MemoryStats.Usage || used.MemoryStats.RSS) / 2 ** 20;
  const common = { key: task, limitIs: "reserved" };
  return h(
    "div.halves",
    {},
    card(
      "",
      plot(view, stats, {
        ...common,
        label: "CPU",
        value: used?.CpuStats.TotalTicks,
        limit: Cpu.CpuShares,
        format: cpu,
      }),
    ),
    card(
      "",
      plot(view, stats, { ...common, label: "Memory", value: mebibytes, limit: Memory.MemoryMB, format: memory }),
    ),
  );
}

/** @param {View} view @param {FullAlloc} alloc @param {Live<FullAlloc>} live */
function checks(view, alloc, live) {
  /** @type {Check[]} */
  const all = Object.values(view.refetchAfter(url`/v1/allocation/${alloc.ID}/checks`, live).value ?? {});
  /** @type {import("../../widgets/table.js").Column<Check>[]} */
  const columns = [
    {
      title: "Service",
      class: "prose",
      cell: (it) => h("a.name", { href: to.service(it.Service, alloc.Namespace) }, it.Service),
    },
    { title: "Check", class: "minor prose", cell: (it) => it.Check },
    { title: "Status", cell: (it) => badge(statusLabel(it.Status)) },
    { title: "Output", class: "prose", cell: (it) => it.Output.slice(0, 500) },
  ];
  return all.length > 0 && card("Checks", table(all, { columns, key: (_, at) => at, none: "" }));
}

/** @param {string} task @param {TaskState | undefined} state */
function events(task, state) {
  /** @type {import("../../widgets/table.js").Column<TaskState["Events"][number]>[]} */
  const columns = [
    { title: "Time", cell: (event) => when(event.Time) },
    {
      title: "Event",
      cell: (event) => (event.FailsTask ? badge({ word: event.Type, tone: "bad" }) : h("span.name", {}, event.Type)),
    },
    { title: "Description", class: "prose wide", cell: (event) => event.DisplayMessage },
  ];
  const marks = state && [
    state.Restarts > 0 && tag(`restarts: ${state.Restarts}`),
    badge(statusLabel(state.Failed ? "failed" : state.State)),
  ];
  const newestFirst = [...(state?.Events ?? [])].reverse();
  return card(
    `Events of ${task}`,
    table(newestFirst, { columns, key: (_, at) => at, none: "Its node has not reported yet." }),
    marks,
  );
}
