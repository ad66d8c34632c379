// The status of a job, a node or an allocation, as one word and its tone.

/** @typedef {"good" | "busy" | "warn" | "bad" | "idle"} Tone */
/** @typedef {{word: string, tone: Tone}} StatusLabel */

/**
 * Worst first.
 * @type {Tone[]}
 */
export const TONES = ["bad", "warn", "busy", "good", "idle"];

/**
 * The API's words for states.
 * @type {Record<string, Tone>}
 */
const WORDS = Object.fromEntries(
  Object.entries({
    good: "running ready successful passing success healthy alive",
    busy: "pending starting deploying draining initializing",
    warn: "blocked paused unknown disconnected ineligible warning suspended dying restarting",
    bad: "failed lost down critical failure unhealthy",
  }).flatMap(([tone, words]) => words.split(" ").map((word) => [word, /** @type {Tone} */ (tone)])),
);

/** @param {string} word @returns {StatusLabel} */
export function statusLabel(word) {
  return { word, tone: Object.hasOwn(WORDS, word) ? WORDS[word] : "idle" };
}

/**
 * By the code of a finding of `job why`. Any other code is a failure.
 * @type {Map<string, StatusLabel>}
 */
const FINDINGS = new Map(
  /** @type {[string, string, Tone][]} */ ([
    ["stopped", "stopped", "idle"],
    ["suspended", "suspended", "idle"],
    ["scheduling starting", "starting", "busy"],
    ["deploying", "deploying", "busy"],
    ["dependency", "waiting", "busy"],
    ["promotion", "to promote", "warn"],
    ["deployment-paused scheduler-paused", "paused", "warn"],
    ["reverted", "reverted", "warn"],
    ["restarted node-silent check", "degraded", "warn"],
    ["no-nodes constraint driver volume network resources quota unplaced template", "blocked", "warn"],
  ]).flatMap(([codes, word, tone]) => codes.split(" ").map((code) => [code, { word, tone }])),
);

/** @param {Finding} finding @returns {StatusLabel} */
export function ofFinding(finding) {
  return FINDINGS.get(finding.Code) ?? { word: "failing", tone: "bad" };
}

/** @param {{Status: string, Finding?: Finding | null, Periodic?: unknown, Parameterized?: unknown}} job */
export function ofJob(job) {
  if (job.Finding) {
    const found = ofFinding(job.Finding);
    return found.tone === "bad" && job.Status === "dead" ? statusLabel("failed") : found;
  }
  if (job.Periodic) return { ...statusLabel("running"), word: "scheduled" };
  if (job.Parameterized) return statusLabel("ready");
  return statusLabel(job.Status === "dead" ? "complete" : job.Status);
}

/** @param {{Status: string, Drain: boolean, Eligible: boolean}} node */
export function ofNode(node) {
  if (node.Status !== "ready") return statusLabel(node.Status);
  return statusLabel(node.Drain ? "draining" : node.Eligible ? "ready" : "ineligible");
}

/** @param {Alloc} alloc @returns {StatusLabel} */
export function ofAlloc(alloc) {
  const isLive = alloc.ClientStatus === "running" || alloc.ClientStatus === "pending";
  if (isLive && alloc.DesiredStatus !== "run") return { word: "stopping", tone: "busy" };
  if (alloc.ClientStatus === "complete" && alloc.DesiredStatus !== "run") return statusLabel("stopped");
  if (isLive && alloc.DeploymentStatus?.Healthy === false) return statusLabel("unhealthy");
  return statusLabel(alloc.ClientStatus);
}
