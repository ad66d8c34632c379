// A job's first tab: its status and the reasons, its deployment, its groups and its newest allocations.

import { url } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { cpu, memory, number, sum } from "../../core/format.js";
import { ofFinding } from "../../core/status.js";
import { allocTable } from "../../widgets/alloc-table.js";
import { allocLink, badge, sentence, tags, when } from "../../widgets/inline.js";
import { jobTable } from "../../widgets/job-table.js";
import { card, facts, loaded, padded } from "../../widgets/layout.js";
import { table } from "../../widgets/table.js";
import { scaleButton } from "./actions.js";
import { deploymentCard } from "./deployment.js";
import { jobRoute } from "./routes.js";

const MAX_ALLOC_LINKS = 5;

/** @type {import("./page.js").Tab} */
export function summary(view, job, live) {
  const isParent = !job.ParentID && !!(job.Periodic || job.ParameterizedJob);
  const schedule = job.Periodic && (job.Periodic.Specs?.length ? job.Periodic.Specs : [job.Periodic.Spec]);
  const about = facts([
    ["Type", job.Type],
    ["Version", job.Version],
    ["Submitted", when(job.SubmitTime)],
    ["Priority", job.Priority],
    ["Datacenters", job.Datacenters.join(", ")],
    ["Node pool", job.NodePool],
    ["Schedule", schedule && [h("code", {}, schedule.join("; ")), ` ${job.Periodic?.TimeZone}`]],
  ]);
  const latest = isParent
    ? card("Launches", launches(view, job))
    : card(
        "Allocations",
        allocTable(view, jobRoute(job, "/allocations"), { trigger: live, without: "Environment", rows: 10 }).content,
        h("a", { href: url`/ui/?job=${`${job.ID}@${job.Namespace}`}` }, "Where it runs"),
      );
  return [
    card("", [loaded(view.refetchAfter(jobRoute(job, "/why"), live), why), padded(about)]),
    deploymentCard(view, job, live),
    card("Groups", groups(view, job, live, isParent)),
    latest,
  ];
}

/** @param {Why} answer */
function why({ Summary, Findings }) {
  const items = Findings.map((finding) => {
    const allocs = (finding.Allocations ?? []).slice(0, MAX_ALLOC_LINKS).map((id) => [" ", allocLink(id)]);
    const text = h(
      "div",
      {},
      h("p", {}, sentence(finding.Message), allocs),
      h("p.muted", {}, sentence(finding.Remedy)),
    );
    return h("li", {}, h("span", {}, badge({ word: finding.Code, tone: ofFinding(finding).tone })), text);
  });
  return h("div.why", {}, h("h2", {}, sentence(Summary)), items.length > 0 && h("ul", {}, items));
}

/** @param {View} view @param {Job} job */
function launches(view, job) {
  const children = view.watchChanges(url`/v1/overview/jobs?namespace=${job.Namespace}&parent=${job.ID}`);
  return loaded(children, (jobs) =>
    jobTable(view, jobs, { none: "It has launched nothing yet.", first: "-Submitted", without: "Environment" }),
  );
}

/** @param {View} view @param {Job} job @param {Live<Job>} live @param {boolean} isParent */
function groups(view, job, live, isParent) {
  /** @type {Live<JobSummary>} */
  const counts = view.refetchAfter(jobRoute(job, "/summary"), live);
  const count = (/** @type {keyof JobSummary["Summary"][string]} */ title, kind = "minor figure") => {
    const cell = (/** @type {Group} */ group) => {
      const value = counts.value?.Summary[group.Name]?.[title] ?? 0;
      return h("span", { class: value === 0 && "muted" }, number(value));
    };
    return { title, class: kind, cell };
  };
  const each = (/** @type {Group} */ group, /** @type {keyof Resources} */ what) =>
    sum(group.Tasks, (task) => task.Resources[what]);
  const isPerNode = job.Type.startsWith("sys");
  /** @type {import("../../widgets/table.js").Column<Group>[]} */
  const columns = [
    { title: "Group", class: "prose", cell: (group) => h("span.name", {}, group.Name) },
    {
      title: "Tasks",
      class: "minor prose",
      cell: (group) =>
        tags(
          group.Tasks.map((task) => `${task.Name} · ${task.Config.image ?? task.Driver}`),
          4,
        ),
    },
    {
      title: "Each reserves",
      class: "minor",
      cell: (group) => `${cpu(each(group, "CPU"))}, ${memory(each(group, "MemoryMB"))}`,
    },
    { title: "Count", class: "figure", cell: (group) => (isPerNode ? "per node" : number(group.Count)) },
    ...(isParent ? [] : [count("Running", "figure"), count("Starting"), count("Queued"), count("Failed")]),
    {
      title: "",
      class: "figure",
      cell: (group) => !isPerNode && !job.Stop && !job.ParentID && scaleButton(job, group),
    },
  ];
  return table(job.TaskGroups, { columns, key: (group) => group.Name, none: "It has no group." });
}
