// The whole cluster on one page.

import { h } from "../../core/dom.js";
import { counted, cpu, memory, number, sum } from "../../core/format.js";
import { TONES, ofJob, ofNode } from "../../core/status.js";
import { bar, stat, utilization } from "../../widgets/inline.js";
import { card, heading, loaded, pageOf } from "../../widgets/layout.js";
import { attention } from "./attention.js";
import { MAX_CARDS, clusterMap } from "./map.js";

/** @param {View} view */
export function overviewPage(view) {
  /** @type {Live<OverviewNode[]>} */
  const nodes = view.watchChanges("/v1/overview/nodes");
  if (!nodes.value && !nodes.error) return pageOf(view, "Overview", nodes, () => null);
  const isSmall = !!nodes.value && nodes.value.length <= MAX_CARDS;
  /** @type {Live<OverviewJob[]>} */
  const jobs = view.watchChanges(`/v1/overview/jobs?namespace=*${isSmall ? "&placements=true" : ""}`);
  /** @type {Live<Registry[]>} */
  const registries = view.poll("/v1/registries?namespace=*");

  const figures = view.memo("figures", [jobs.value, nodes.value], () => [
    jobs.value && jobStat(jobs.value),
    nodes.value && nodeStats(nodes.value),
  ]);
  const problems = view.memo("troubles", [jobs.value, nodes.value, registries.value], () =>
    attention(jobs.value ?? [], nodes.value ?? [], registries.value ?? []),
  );
  // A token may be allowed to see only one of the two.
  return pageOf(view, "Overview", /** @type {Live<unknown>} */ (nodes.value ? nodes : jobs), () => [
    heading(view, { title: "Overview", actions: h("a.button.primary", { href: "/ui/jobs/run" }, "Run a job") }),
    h("div.stats", {}, figures),
    h(
      "div.overview",
      {},
      nodes.value
        ? clusterMap(view, nodes.value, jobs.value ?? [])
        : card(
            "Cluster",
            loaded(nodes, () => null),
          ),
      card("Needs attention", jobs.value || jobs.error?.status === 403 ? problems : loaded(jobs, () => null)),
    ),
  ]);
}

/** @param {StatusLabel[]} statusLabels */
function byTone(statusLabels) {
  const count = (/** @type {Tone} */ tone) => sum(statusLabels, (it) => Number(it.tone === tone));
  const order = /** @type {Tone[]} */ ([...TONES.slice(0, -1).reverse(), "idle"]);
  return {
    good: count("good"),
    picture: bar(
      statusLabels.length,
      order.map((tone) => [count(tone), tone]),
    ),
  };
}

/** @param {OverviewJob[]} jobs */
function jobStat(jobs) {
  const { good, picture } = byTone(jobs.map(ofJob));
  const detail = `${number(good)} healthy, ${counted(
    sum(jobs, (job) => job.Running),
    "allocation",
  )} running`;
  return stat("Jobs", h("a", { href: "/ui/jobs" }, number(jobs.length)), detail, picture);
}

/** @param {OverviewNode[]} nodes */
function nodeStats(nodes) {
  const { good, picture } = byTone(nodes.map(ofNode));
  const up = nodes.filter((node) => node.Status === "ready");
  const full = (/** @type {string} */ label, /** @type {keyof Resources} */ what, /** @type {typeof cpu} */ format) =>
    utilization(
      label,
      sum(up, (node) => node.Allocated[what]),
      sum(up, (node) => node.Capacity[what]),
      format,
    );
  return [
    stat("Nodes", h("a", { href: "/ui/nodes" }, number(nodes.length)), `${number(good)} ready for work`, picture),
    full("CPU allocated", "CPU", cpu),
    full("Memory allocated", "MemoryMB", memory),
  ];
}
