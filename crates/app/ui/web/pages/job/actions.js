// The buttons that stop, start, launch, scale and revert a job.

import { ApiError, call, callLossless, url, withParams } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { go } from "../../core/links.js";
import { actionButton, field, helpText } from "../../widgets/action.js";
import { jobRoute } from "./routes.js";

/** @param {Job} job */
export function jobActions(job) {
  const edit = h("a.button", { href: url`/ui/jobs/run?edit=${job.ID}&namespace=${job.Namespace}` }, "Edit");
  const mayLaunch = job.Periodic && !job.ParameterizedJob && !job.Stop;
  return [mayLaunch && launch(job), !job.ParentID && edit, job.Stop ? [start(job), purge(job)] : stop(job)];
}

/** @param {Job} job */
function launch(job) {
  return actionButton({
    label: "Launch now",
    question: `Launch ${job.ID} now?`,
    detail: helpText("It runs once, beside its schedule."),
    run: () => call("PUT", jobRoute(job, "/periodic/force")),
    done: `Launched ${job.ID}.`,
  });
}

/** @param {Job} job */
function stop(job) {
  return actionButton({
    label: "Stop",
    look: "danger",
    question: `Stop ${job.ID}?`,
    detail: helpText(`All its allocations in ${job.Namespace} stop. It can be started again.`),
    run: () => call("DELETE", jobRoute(job)),
    done: `Stopped ${job.ID}.`,
  });
}

/** @param {Job} job */
function purge(job) {
  return actionButton({
    label: "Purge",
    look: "danger",
    question: `Purge ${job.ID}?`,
    detail: helpText("The job and all its versions are removed. This cannot be undone."),
    run: () => call("DELETE", withParams(jobRoute(job), { purge: "true" })).then(() => go("/ui/jobs")),
    done: `Purged ${job.ID}.`,
  });
}

/** @param {Job} job */
function start(job) {
  const run = async () => {
    const stored = await callLossless("GET", jobRoute(job));
    const Submission = await call("GET", withParams(jobRoute(job, "/submission"), { version: job.Version })).catch(
      (error) => {
        if (!(error instanceof ApiError && error.status === 404)) throw error;
      },
    );
    const body = {
      Job: { ...stored, Stop: false },
      Submission,
      EnforceIndex: true,
      JobModifyIndex: job.JobModifyIndex,
    };
    await call("PUT", jobRoute(job), body);
  };
  const detail = helpText("It runs again as it was defined when it stopped.");
  return actionButton({
    label: "Start",
    look: "primary",
    question: `Start ${job.ID}?`,
    detail,
    run,
    done: `Started ${job.ID}.`,
  });
}

/** @param {Job} job @param {Group} group */
export function scaleButton(job, { Name, Count, Scaling }) {
  const count = { name: "count", type: "number", required: true, autofocus: true, value: Count };
  const bounds = Scaling && helpText(`Its scaling policy allows ${Scaling.Min} to ${Scaling.Max}.`);
  return actionButton(
    {
      label: "Scale",
      question: `Scale the group ${Name}`,
      detail: [field("Count", h("input", { ...count, min: Scaling?.Min ?? 0, max: Scaling?.Max })), bounds],
      run: (form) =>
        call("PUT", jobRoute(job, "/scale"), {
          Target: { Group: Name },
          Count: Number(form.get("count")),
          Message: "Scaled on the web pages",
        }),
      done: `Scaled ${Name}.`,
    },
    "small",
  );
}

/** @param {Job} job @param {number} version */
export function revertButton(job, version, label = "Revert") {
  return actionButton(
    {
      label,
      question: `Revert ${job.ID} to version ${version}?`,
      detail: helpText(`Version ${version} is deployed as a new version, in place of version ${job.Version}.`),
      run: () => call("PUT", jobRoute(job, "/revert"), { JobVersion: version, EnforcePriorVersion: job.Version }),
      done: `Reverting to version ${version}.`,
    },
    "small",
  );
}
