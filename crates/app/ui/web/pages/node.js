// One node, with the buttons that take it out of service and back.

import { call, url } from "../core/api.js";
import { h } from "../core/dom.js";
import { compare, cpu, memory, number, short, sum } from "../core/format.js";
import { ofNode } from "../core/status.js";
import { actionButton, checkbox, field, helpText } from "../widgets/action.js";
import { allocStatusFilter, allocTable } from "../widgets/alloc-table.js";
import { badge, stat, utilization, when } from "../widgets/inline.js";
import { card, facts, heading, notice, padded, pageOf } from "../widgets/layout.js";
import { plot } from "../widgets/plot.js";
import { table } from "../widgets/table.js";

/** In seconds, where 0 is never and less is at once. */
const DEADLINES = { "After 1 hour": 3600, "After 15 minutes": 900, "After 24 hours": 86_400, Never: 0, "At once": -1 };

/** @param {View} view @param {string} id */
export function nodePage(view, id) {
  /** @type {Live<ClusterNode>} */
  const live = view.watch(url`/v1/node/${id}`);
  return pageOf(view, `Node ${short(id)}`, live, (node) => {
    /** @type {OverviewNode | undefined} */
    const overview = view.refetchAfter(url`/v1/overview/nodes?prefix=${id}`, live).value?.Items[0];
    const statusLabel = ofNode({ ...node, Eligible: node.SchedulingEligibility === "eligible" });
    const drain = node.DrainStrategy;
    const allocs = allocTable(view, url`/v1/node/${id}/allocations`, { trigger: live, without: "Node", rows: 20 });
    return [
      heading(view, {
        title: node.Name,
        above: [["Nodes", "/ui/nodes"]],
        beside: badge(statusLabel),
        actions: actions(node),
      }),
      drain &&
        notice(
          "busy",
          "The drain started ",
          when(drain.StartedAt),
          ".",
          drain.ForceDeadline && [" What is left is stopped ", when(drain.ForceDeadline), "."],
        ),
      card("", padded(about(node))),
      overview &&
        h(
          "div.stats",
          {},
          stat("Allocations", number(overview.Allocs), "starting or running"),
          utilization("CPU allocated", overview.Allocated.CPU, overview.Capacity.CPU, cpu),
          utilization("Memory allocated", overview.Allocated.MemoryMB, overview.Capacity.MemoryMB, memory),
        ),
      node.Status === "ready" && usage(view, id),
      card("Allocations", allocs.content, allocStatusFilter(view)),
      h("div.halves", {}, events(node), attributes(node)),
    ];
  });
}

/** @param {ClusterNode} node */
function about(node) {
  const drivers = Object.entries(node.Drivers).filter(([, driver]) => driver.Detected);
  const marks = drivers.map(([word, it]) =>
    h("span", { title: it.HealthDescription }, badge({ word, tone: it.Healthy ? "good" : "bad" })),
  );
  return facts([
    ["ID", h("span.id", {}, node.ID)],
    ["Datacenter", node.Datacenter],
    ["Pool", node.NodePool],
    ["Class", node.NodeClass],
    ["Address", node.HTTPAddr],
    ["Version", node.Attributes["tarpan.version"]],
    ["Drivers", h("span.tags", {}, marks)],
    ["Host volumes", Object.keys(node.HostVolumes).join(", ")],
  ]);
}

/** @param {ClusterNode} node */
function actions({ ID, Name, Drain, SchedulingEligibility }) {
  const drain = (/** @type {object} */ body) => call("PUT", url`/v1/node/${ID}/drain`, body);
  if (Drain) {
    return actionButton({
      label: "End the drain",
      question: `End the drain of ${Name}?`,
      detail: [helpText("What has not been moved yet stays."), checkbox("eligible", "Take new work again", true)],
      run: (form) => drain({ DrainSpec: null, MarkEligible: form.has("eligible") }),
      done: "The drain has ended.",
    });
  }
  const next = SchedulingEligibility === "eligible" ? "ineligible" : "eligible";
  const deadlines = Object.entries(DEADLINES).map(([label, value]) => h("option", { value }, label));
  return [
    actionButton({
      label: `Mark ${next}`,
      question: `Mark ${Name} as ${next}?`,
      detail: helpText(next === "eligible" ? "It takes new work again." : "It keeps its work, and takes no more."),
      run: () => call("PUT", url`/v1/node/${ID}/eligibility`, { Eligibility: next }),
      done: `${Name} is ${next}.`,
    }),
    actionButton({
      label: "Drain",
      look: "danger",
      question: `Drain ${Name}?`,
      detail: [
        helpText("It takes no new work, and its allocations move to other nodes as their jobs allow."),
        field("Stop what is left", h("select", { name: "deadline" }, deadlines)),
        checkbox("system", "Leave system jobs running"),
      ],
      run: (form) =>
        drain({ DrainSpec: { Deadline: Number(form.get("deadline")) * 1e9, IgnoreSystemJobs: form.has("system") } }),
      done: `Draining ${Name}.`,
    }),
  ];
}

/**
 * Nothing for a node that reports no usage, such as a simulated one.
 * @param {View} view
 * @param {string} id
 */
function usage(view, id) {
  /** @type {Live<HostStats>} */
  const stats = view.poll(url`/v1/client/stats?node_id=${id}`);
  if (!stats.value) return null;
  const { CPU, Memory } = stats.value;
  const busy = sum(CPU, (core) => core.TotalPercent) / 100;
  const cores = (/** @type {number} */ count) => `${Number(count.toFixed(2))} cores`;
  const common = { key: id, limitIs: "in all" };
  return h(
    "div.halves",
    {},
    card("", plot(view, stats, { ...common, label: "CPU in use", value: busy, limit: CPU.length, format: cores })),
    card(
      "",
      plot(view, stats, {
        ...common,
        label: "Memory in use",
        value: Memory.Used / 2 ** 20,
        limit: Memory.Total / 2 ** 20,
        format: memory,
      }),
    ),
  );
}

/** @param {ClusterNode} node */
function events(node) {
  /** @type {import("../widgets/table.js").Column<ClusterNode["Events"][number]>[]} */
  const columns = [
    { title: "Time", cell: (event) => when(event.Timestamp) },
    { title: "Event", class: "prose wide", cell: (event) => event.Message },
  ];
  return card("Events", table([...node.Events].reverse(), { columns, key: (_, at) => at, none: "There are none." }));
}

/**
 * Under the names that constraints use.
 * @param {ClusterNode} node
 */
function attributes(node) {
  const under = (/** @type {string} */ prefix, /** @type {Record<string, string>} */ values) =>
    Object.entries(values)
      .map(([name, value]) => [`${prefix}.${name}`, value])
      .sort(([a], [b]) => compare(a, b));
  /** @type {import("../widgets/table.js").Column<string[]>[]} */
  const columns = [
    { title: "Name", class: "prose", cell: ([name]) => h("span.id", {}, name) },
    { title: "Value", class: "prose", cell: ([, value]) => value },
  ];
  const rows = [...under("meta", node.Meta), ...under("attr", node.Attributes)];
  return card(
    "Attributes",
    h("div.capped", { tabindex: 0 }, table(rows, { columns, key: ([name]) => name, none: "There are none." })),
  );
}
