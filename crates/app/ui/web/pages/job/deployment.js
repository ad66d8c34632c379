// The progress of a job's deployment, with the buttons that steer it.

import { call, url } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted, number } from "../../core/format.js";
import { standing } from "../../core/standing.js";
import { actionButton, explained } from "../../widgets/action.js";
import { card, padded } from "../../widgets/frame.js";
import { badge, bar, when } from "../../widgets/marks.js";
import { revertButton } from "./actions.js";
import { jobRoute } from "./routes.js";

const awaitsPromotion = (/** @type {Rollout} */ group) => group.DesiredCanaries > 0 && !group.Promoted;
const isActive = (/** @type {Deployment} */ it) => it.Status === "running" || it.Status === "paused";

/** @param {Deployment} deployment */
export function deploymentBadge(deployment) {
  return badge(standing(deployment.Status === "running" ? "deploying" : deployment.Status));
}

/**
 * Nothing, unless the job's present version has one.
 * @type {import("./page.js").Tab}
 */
export function deploymentCard(view, job, live) {
  /** @type {Deployment | null | undefined} */
  const deployment = view.along(jobRoute(job, "/deployment"), live).value;
  if (!deployment || deployment.JobVersion !== job.Version) return null;
  const rows = Object.entries(deployment.TaskGroups).map(([name, group]) =>
    progress(name, group, isActive(deployment)),
  );
  const buttons = isActive(deployment)
    ? steering(deployment)
    : deployment.Status === "failed" && wayBack(view, job, live);
  const state = h("p.toolbar", {}, deploymentBadge(deployment), h("span.muted", {}, deployment.StatusDescription));
  return card(`Deployment of version ${deployment.JobVersion}`, padded(state, rows), buttons);
}

/** @param {string} name @param {Rollout} group @param {boolean} active */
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
function steering({ ID, JobVersion, Status, TaskGroups }) {
  const groups = Object.values(TaskGroups);
  const steer =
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
      detail: explained("The canaries stay, and the other allocations are replaced."),
      run: steer("promote", { All: true }),
      done: "Promoted.",
    },
    {
      label: isPaused ? "Resume" : "Pause",
      question: `${isPaused ? "Resume" : "Pause"} ${what}?`,
      detail: explained("While it is paused, no more allocations are replaced."),
      run: steer("pause", { Pause: !isPaused }),
      done: isPaused ? "Resumed." : "Paused.",
    },
    {
      label: "Fail",
      look: "danger",
      question: `Fail ${what}?`,
      detail: explained(
        reverts ? "The job goes back to its last stable version, if it has one." : "No more allocations are replaced.",
      ),
      run: steer("fail"),
      done: "The deployment is marked as failed.",
    },
  ];
  return actions.map((action) => action && actionButton(action, "small"));
}

/** @type {import("./page.js").Tab} */
function wayBack(view, job, live) {
  /** @type {Live<{Versions: Job[]}>} */
  const history = view.along(jobRoute(job, "/versions"), live);
  const stable = history.value?.Versions.find((it) => it.Stable && !it.Stop && it.Version < job.Version);
  return stable && revertButton(job, stable.Version, `Revert to version ${stable.Version}`);
}
