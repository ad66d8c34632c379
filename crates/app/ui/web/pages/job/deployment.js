// The progress of a job's deployment, with the buttons that control it.

import { call, url } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted, number } from "../../core/format.js";
import { statusLabel } from "../../core/status.js";
import { actionButton, helpText } from "../../widgets/action.js";
import { badge, bar, when } from "../../widgets/inline.js";
import { card, padded } from "../../widgets/layout.js";
import { revertButton } from "./actions.js";
import { jobRoute } from "./routes.js";

const awaitsPromotion = (/** @type {DeploymentGroup} */ group) => group.DesiredCanaries > 0 && !group.Promoted;
const isActive = (/** @type {Deployment} */ it) => it.Status === "running" || it.Status === "paused";

/** @param {Deployment} deployment */
export function deploymentBadge(deployment) {
  return badge(statusLabel(deployment.Status === "running" ? "deploying" : deployment.Status));
}

/**
 * Nothing, unless the job's present version has one.
 * @type {import("./page.js").Tab}
 */
export function deploymentCard(view, job, live) {
  /** @type {Deployment | null | undefined} */
  const deployment = view.refetchAfter(jobRoute(job, "/deployment"), live).value;
  if (!deployment || deployment.JobVersion !== job.Version) return null;
  const rows = Object.entries(deployment.TaskGroups).map(([name, group]) =>
    progress(name, group, isActive(deployment)),
  );
  const buttons = isActive(deployment)
    ? deploymentButtons(deployment)
    : deployment.Status === "failed" && rollbackButton(view, job, live);
  const state = h("p.toolbar", {}, deploymentBadge(deployment), h("span.muted", {}, deployment.StatusDescription));
  return card(`Deployment of version ${deployment.JobVersion}`, padded(state, rows), buttons);
}

/** @param {string} name @param {DeploymentGroup} group @param {boolean} active */
function progress(name, group, active) {
  const { HealthyAllocs: healthy, UnhealthyAllocs: unhealthy, PlacedAllocs: placed, DesiredTotal: total } = group;
  const starting = active ? Math.max(0, placed - healthy - unhealthy) : 0;
  const texts = [
    `${number(healthy)} of ${number(total)} healthy`,
    starting > 0 && `${number(starting)} starting`,
    unhealthy > 0 && `${number(unhealthy)} unhealthy`,
    awaitsPromotion(group) && `${counted(group.DesiredCanaries, "canary", "canaries")} first`,
  ];
  const isDue = active && healthy < (awaitsPromotion(group) ? group.DesiredCanaries : total) && group.RequireProgressBy;
  const detail = h(
    "span.muted",
    {},
    texts.filter(Boolean).join(" · "),
    isDue && [" · deadline ", when(group.RequireProgressBy)],
  );
  const picture = bar(Math.max(total, placed), [
    [healthy, "good"],
    [unhealthy, "bad"],
    [starting, "busy"],
  ]);
  return h("div.rollout", { key: name }, h("div.line", {}, h("span.name", {}, name), detail), picture);
}

/** @param {Deployment} deployment */
function deploymentButtons({ ID, JobVersion, Status, TaskGroups }) {
  const groups = Object.values(TaskGroups);
  const request =
    (/** @type {string} */ verb, body = {}) =>
    () =>
      call("PUT", url`/v1/deployment/${verb}/${ID}`, body);
  const what = `the deployment of version ${JobVersion}`;
  const isPaused = Status === "paused";
  const reverts = groups.some((group) => group.AutoRevert);
  /** @type {(false | import("../../widgets/action.js").Action)[]} */
  const actions = [
    groups.some(awaitsPromotion) && {
      label: "Promote",
      look: "primary",
      question: `Promote version ${JobVersion}?`,
      detail: helpText("The canaries stay, and the other allocations are replaced."),
      run: request("promote", { All: true }),
      done: "Promoted.",
    },
    {
      label: isPaused ? "Resume" : "Pause",
      question: `${isPaused ? "Resume" : "Pause"} ${what}?`,
      detail: helpText("While it is paused, no more allocations are replaced."),
      run: request("pause", { Pause: !isPaused }),
      done: isPaused ? "Resumed." : "Paused.",
    },
    {
      label: "Fail",
      look: "danger",
      question: `Fail ${what}?`,
      detail: helpText(
        reverts ? "The job goes back to its last stable version, if it has one." : "No more allocations are replaced.",
      ),
      run: request("fail"),
      done: "The deployment is marked as failed.",
    },
  ];
  return actions.map((action) => action && actionButton(action, "small"));
}

/** @type {import("./page.js").Tab} */
function rollbackButton(view, job, live) {
  /** @type {Live<{Versions: Job[]}>} */
  const history = view.refetchAfter(jobRoute(job, "/versions"), live);
  const stable = history.value?.Versions.find((it) => it.Stable && !it.Stop && it.Version < job.Version);
  return stable && revertButton(job, stable.Version, `Revert to version ${stable.Version}`);
}
