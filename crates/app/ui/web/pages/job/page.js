// One job: its heading, and the tab that the address names.

import { url } from "../../core/api.js";
import { to } from "../../core/links.js";
import { ofJob } from "../../core/status.js";
import { allocStatusFilter, allocTable } from "../../widgets/alloc-table.js";
import { toolbar } from "../../widgets/filters.js";
import { badge } from "../../widgets/inline.js";
import { instanceTable } from "../../widgets/instance-table.js";
import { card, heading, loaded, pageOf, tabs } from "../../widgets/layout.js";
import { jobActions } from "./actions.js";
import { definition } from "./definition.js";
import { history } from "./history.js";
import { jobRoute } from "./routes.js";
import { summary } from "./summary.js";
import { versions } from "./versions.js";

/**
 * `live` has an answer whenever anything of the job has changed.
 * @typedef {(view: View, job: Job, live: Live<Job>) => Content} Tab
 */

/** @type {Tab} */
const allocations = (view, job, trigger) => [
  toolbar(allocStatusFilter(view)),
  card("", allocTable(view, jobRoute(job, "/allocations"), { trigger, without: "Environment" }).content),
];

/** @type {Tab} */
const services = (view, job, live) =>
  card(
    "",
    loaded(view.refetchAfter(jobRoute(job, "/services"), live), (instances) => instanceTable(view, instances, "Job")),
  );

/** @type {[string, string, Tab][]} */
const TABS = [
  ["", "Overview", summary],
  ["allocations", "Allocations", allocations],
  ["versions", "Versions", versions],
  ["deployments", "History", history],
  ["services", "Services", services],
  ["definition", "Definition", definition],
];

/** @param {View} view @param {string} id @param {string} namespace @param {string} tab */
export function jobPage(view, id, namespace, tab) {
  /** @type {Live<Job>} */
  const live = view.watch(jobRoute({ ID: id, Namespace: namespace }));
  return pageOf(view, id, live, (job) => {
    /** @type {Live<Why>} */
    const why = view.refetchAfter(jobRoute(job, "/why"), live);
    const statusLabel =
      why.value && ofJob({ ...job, Finding: why.value.Findings[0], Parameterized: job.ParameterizedJob });
    const current = TABS.find(([name]) => name === (tab === "evaluations" ? "deployments" : tab)) ?? TABS[0];
    /** @type {[string, string][]} */
    const above = [
      ["Jobs", "/ui/jobs"],
      [namespace, url`/ui/jobs?namespace=${namespace}`],
    ];
    if (job.ParentID) above.push([job.ParentID, to.job(job.ParentID, namespace)]);
    return [
      heading(view, { title: id, above, beside: statusLabel && badge(statusLabel), actions: jobActions(job) }),
      tabs(TABS.map(([name, label]) => ({ label, href: to.job(id, namespace, name), isCurrent: name === current[0] }))),
      current[2](view, job, live),
    ];
  });
}
