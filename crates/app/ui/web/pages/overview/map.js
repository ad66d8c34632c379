// The picture of the cluster: how full each node is, and what runs where.

import { url } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { compare, counted, cpu, memory, percent, share, sortKey } from "../../core/format.js";
import { to } from "../../core/links.js";
import { ofNode } from "../../core/status.js";
import { choice } from "../../widgets/filters.js";
import { badge } from "../../widgets/inline.js";
import { card, empty, padded } from "../../widgets/layout.js";
import { heatGrid, heatKey } from "./grid.js";

/** With more nodes than this, each is one square. */
export const MAX_CARDS = 24;
/** With more sites than this, they are drawn as one. */
const MAX_SITES = 12;
const HUES = 8;

/** @typedef {{job: OverviewJob, hue: string, allocs: number, allocated: Resources}} JobShare */

const keyOf = (/** @type {OverviewJob} */ job) => `${job.ID}@${job.Namespace}`;

/** @param {View} view @param {OverviewNode[]} nodes @param {OverviewJob[]} jobs */
export function clusterMap(view, nodes, jobs) {
  if (nodes.length === 0) return card("Cluster", empty("No node has joined yet."));
  const isSmall = nodes.length <= MAX_CARDS;
  const by = view.param("by") === "cpu" ? "CPU" : "MemoryMB";
  const holding = jobs.filter((job) => job.Allocated[by] > 0);
  // Colours go by name, so that they stay put when two jobs change places.
  const largest = holding.sort((a, b) => b.Allocated[by] - a.Allocated[by]).slice(0, HUES);
  const hues = largest.map(keyOf).sort(compare);
  const hueOf = (/** @type {OverviewJob} */ job) => `hue-${hues.indexOf(keyOf(job)) + 1}`;
  const chosen = jobs.find((job) => keyOf(job) === view.param("job"));

  const sites = view.memo("sites", [nodes], () => bySite(nodes));
  const shares = isSmall ? sharesByNode(holding, hueOf) : undefined;
  const marked = chosen && !isSmall ? nodesOf(view, chosen) : undefined;
  const pictures = sites.map(([name, members]) =>
    h(
      "div.site",
      { key: name },
      h("h3", {}, name, h("span.muted", {}, counted(members.length, "node"))),
      shares
        ? h(
            "div.node-cards",
            {},
            members.map((node) => nodeCard(node, shares.get(node.ID) ?? [], chosen)),
          )
        : heatGrid(view, name, members, { by, marked, fleet: nodes.length }),
    ),
  );
  const legend = [...new Set(chosen ? [...largest, chosen] : largest)].map((job) => {
    const onclick = () => view.setParams({ job: job === chosen ? "" : keyOf(job) });
    const props = {
      key: keyOf(job),
      class: isSmall ? hueOf(job) : "plain",
      "aria-pressed": `${job === chosen}`,
      onclick,
    };
    return h(
      "button.chip",
      { ...props, title: `Show where ${job.ID} runs` },
      job.Namespace === "default" ? job.ID : keyOf(job),
    );
  });
  const measure =
    !isSmall &&
    choice(view, "by", "Colour by", [
      ["", "Memory"],
      ["cpu", "CPU"],
    ]);
  const key = legend.length > 0 && h("div.chips.legend", {}, h("span.muted", {}, "Largest jobs"), legend);
  return card("Cluster", padded(pictures, !isSmall && heatKey(), key), measure);
}

/** @param {OverviewNode[]} nodes @returns {[string, OverviewNode[]][]} */
function bySite(nodes) {
  const keyed = nodes.map((node) => ({ node, key: sortKey(node.Name) }));
  const sorted = keyed.sort((a, b) => compare(a.key, b.key)).map(({ node }) => node);
  /** @type {Map<string, OverviewNode[]>} */
  const sites = new Map();
  for (const node of sorted) {
    const name = node.NodePool === "default" ? node.Datacenter : `${node.Datacenter} · ${node.NodePool}`;
    (sites.get(name) ?? sites.set(name, []).get(name))?.push(node);
  }
  return sites.size > MAX_SITES
    ? [["All datacenters and pools", sorted]]
    : [...sites].sort(([a], [b]) => compare(a, b));
}

/** @param {OverviewJob[]} jobs @param {(job: OverviewJob) => string} hueOf */
function sharesByNode(jobs, hueOf) {
  /** @type {Map<string, JobShare[]>} */
  const shares = new Map();
  for (const job of jobs) {
    for (const { NodeID, Allocs, Allocated } of job.Placements ?? []) {
      (shares.get(NodeID) ?? shares.set(NodeID, []).get(NodeID))?.push({
        job,
        hue: hueOf(job),
        allocs: Allocs,
        allocated: Allocated,
      });
    }
  }
  return shares;
}

/**
 * In a large cluster only one job's placements are read.
 * @param {View} view
 * @param {OverviewJob} job
 */
function nodesOf(view, job) {
  /** @type {Live<{Items: OverviewJob[]}>} */
  const found = view.poll(url`/v1/overview/jobs?namespace=${job.Namespace}&prefix=${job.ID}&placements=true`);
  const placements = found.value?.Items.find((it) => it.ID === job.ID)?.Placements;
  return view.memo("marked", [placements], () => placements && new Set(placements.map((it) => it.NodeID)));
}

/** @param {OverviewNode} node @param {JobShare[]} shares @param {OverviewJob | undefined} chosen */
function nodeCard(node, shares, chosen) {
  const row = (/** @type {string} */ label, /** @type {keyof Resources} */ what, /** @type {typeof cpu} */ format) => {
    const width = (/** @type {number} */ size) => ({ width: `${share(size, node.Capacity[what]) * 100}%` });
    const pieces = shares.map(({ job, hue, allocs, allocated }) => {
      const title = `${job.ID}: ${counted(allocs, "allocation")}, ${format(allocated[what])}`;
      const props = { href: to.job(job.ID, job.Namespace), tabindex: -1, title, style: width(allocated[what]) };
      return h("a", { ...props, key: keyOf(job), class: chosen && chosen !== job ? `${hue} faded` : hue });
    });
    // Launched jobs, and those that the token may not see.
    const rest = shares.reduce((left, { allocated }) => left - allocated[what], node.Allocated[what]);
    const stack = h(
      "span.stack",
      { "aria-hidden": "true" },
      pieces,
      rest > 0 && h("span.hue-0", { style: width(rest) }),
    );
    return [h("small", {}, label), stack, h("small", {}, percent(share(node.Allocated[what], node.Capacity[what])))];
  };
  const statusLabel = ofNode(node);
  const beside = statusLabel.tone === "good" ? h("small", {}, counted(node.Allocs, "alloc")) : badge(statusLabel);
  return h(
    "div.node-card",
    { key: node.ID },
    h("div.line", {}, h("a.name", { href: to.node(node.ID), title: node.Name }, node.Name), beside),
    h("div.node-bars", {}, row("CPU", "CPU", cpu), row("Mem", "MemoryMB", memory)),
  );
}
