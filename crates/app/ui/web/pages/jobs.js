// The list of jobs.

import { url } from "../core/api.js";
import { h } from "../core/dom.js";
import { ofJob } from "../core/status.js";
import {
  chosenEnvironment,
  environmentFilter,
  statusFilter,
  textFilter,
  textMatcher,
  toolbar,
} from "../widgets/filters.js";
import { jobTable } from "../widgets/job-table.js";
import { card, heading, loaded, pageOf } from "../widgets/layout.js";

/** @param {View} view */
export function jobsPage(view) {
  /** @type {Live<OverviewJob[]>} */
  const jobs = view.watchChanges(url`/v1/overview/jobs?namespace=${chosenEnvironment(view)}`);
  if (jobs.error?.status === 403 && !view.param("namespace")) return pageOf(view, "Jobs", jobs, () => null);
  const list = loaded(jobs, (all) => {
    const [matches, status] = [textMatcher(view), view.param("status")];
    const shown = view.memo("shown", [all, location.search], () =>
      all.filter((job) => matches(job.ID, job.Namespace, job.Type) && (!status || ofJob(job).word === status)),
    );
    const none =
      all.length > 0 ? "No job matches." : ["There are no jobs yet. ", h("a", { href: "/ui/jobs/run" }, "Run one")];
    return jobTable(view, shown, { none, first: "Status" });
  });
  return [
    heading(view, { title: "Jobs", actions: h("a.button.primary", { href: "/ui/jobs/run" }, "Run a job") }),
    toolbar(
      textFilter(view, "Filter jobs"),
      environmentFilter(view),
      statusFilter(view, (jobs.value ?? []).map(ofJob)),
    ),
    card("", list),
  ];
}
