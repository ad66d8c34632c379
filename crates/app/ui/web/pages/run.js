// Submits a job file, after showing its plan.
//
// Invariant: what runs is exactly what was planned, and only if the job in the cluster has not changed since.

import { asApiError, call, callLossless, url, withParams } from "../core/api.js";
import { h } from "../core/dom.js";
import { go, to } from "../core/links.js";
import { toast } from "../widgets/action.js";
import { choice, environmentOptions } from "../widgets/filters.js";
import { card, heading, notice, padded } from "../widgets/layout.js";
import { planReport } from "../widgets/plan.js";
import { variableFile } from "./job/definition.js";
import { jobRoute } from "./job/routes.js";

const EXAMPLE = `job "hello" {
  group "hello" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while sleep 2; do date; done"]
      }
    }
  }
}
`;

/** @typedef {{job: {ID: string, Namespace: string}, plan: Plan, submission: object, of: string}} Planned */
/** @typedef {{source: string, variables: string, error: string, isBusy: boolean, planned?: Planned}} Draft */

/** @param {View} view */
export function runPage(view) {
  const draft = view.keep("draft", () => startDraft(view));
  const namespace = view.param("namespace") || "default";
  const inputs = JSON.stringify([draft.source, draft.variables, namespace]);
  const planned = draft.planned?.of === inputs ? draft.planned : undefined;
  const set = (/** @type {Partial<Draft>} */ changes) => view.change(draft, changes);
  const typing = (/** @type {"source" | "variables"} */ name) => ({
    value: draft[name],
    spellcheck: "false",
    autocapitalize: "off",
    oninput: (/** @type {any} */ event) => set({ [name]: event.target.value }),
  });
  const plan = () =>
    attempt(view, draft, async () => {
      const of = JSON.stringify([draft.source, draft.variables, namespace]);
      draft.planned = undefined;
      draft.planned = { ...(await planJob(draft.source, draft.variables, namespace)), of };
    });
  const onkeydown = (/** @type {KeyboardEvent} */ event) =>
    void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && plan());
  const onchange = async (/** @type {any} */ event) =>
    set({ source: (await event.target.files[0]?.text()) ?? draft.source });

  const tools = [
    !draft.source && h("button.button.small", { onclick: () => set({ source: EXAMPLE }) }, "Start from an example"),
    h("label.button.small.upload", {}, "Open a file", h("input", { type: "file", onchange })),
  ];
  const editor = padded(
    h("textarea.editor", {
      ...typing("source"),
      onkeydown,
      rows: 22,
      wrap: "off",
      autofocus: true,
      "aria-label": "Job file",
      placeholder: "Paste a job file, in HCL or JSON",
    }),
    h(
      "label.field",
      {},
      "Variables",
      h("textarea", { ...typing("variables"), onkeydown, rows: 2, placeholder: 'name = "value"' }),
    ),
    h(
      "div.line",
      {},
      h(
        "label.tick",
        {},
        "Environment, unless the file names one",
        choice(view, "namespace", "Environment", withDefault(environmentOptions(view))),
      ),
      h(
        "button.button",
        { class: !planned && "primary", onclick: plan, disabled: draft.isBusy || !draft.source.trim() },
        "Plan",
      ),
    ),
  );
  const run =
    planned &&
    h(
      "button.button.primary",
      { onclick: () => attempt(view, draft, () => submit(planned)), disabled: draft.isBusy },
      "Run",
    );
  const result = [
    draft.error && padded(h("div", { role: "alert" }, notice("bad", h("pre", {}, draft.error)))),
    planned
      ? planReport(planned.plan)
      : !draft.error && h("p.empty", {}, "The plan shows what would change. Nothing runs until you have seen it."),
  ];
  return [
    heading(view, {
      title: view.param("edit") ? `Edit ${view.param("edit")}` : "Run a job",
      above: [["Jobs", "/ui/jobs"]],
    }),
    h(
      "div.halves",
      {},
      card("Job file", editor, tools),
      card(planned ? `Plan for ${planned.job.ID} in ${planned.job.Namespace}` : "Plan", result, run),
    ),
  ];
}

/** @param {[string, string][]} options @returns {[string, string][]} */
function withDefault(options) {
  return [["default", "default"], ...options.filter(([name]) => name !== "default")];
}

/**
 * Empty, or with the file of the job that is to be edited.
 * @param {View} view
 * @returns {Draft}
 */
function startDraft(view) {
  const draft = { source: "", variables: "", error: "", isBusy: false };
  const job = { ID: view.param("edit"), Namespace: view.param("namespace") || "default" };
  if (job.ID) {
    attempt(view, draft, async () => {
      const stored = await callLossless("GET", jobRoute(job));
      /** @type {Submission | undefined} */
      const submission = await call("GET", withParams(jobRoute(job, "/submission"), { version: stored.Version })).catch(
        () => undefined,
      );
      draft.source = submission?.Source ?? JSON.stringify(stored, null, 2);
      draft.variables = submission ? variableFile(submission) : "";
    });
  }
  return draft;
}

/** @param {View} view @param {Draft} draft @param {() => Promise<void>} work */
async function attempt(view, draft, work) {
  Object.assign(draft, { isBusy: true, error: "" });
  view.redraw();
  try {
    await work();
  } catch (error) {
    draft.error = asApiError(error).message;
  }
  draft.isBusy = false;
  view.redraw();
}

/** @param {string} source @param {string} variables @param {string} namespace */
async function planJob(source, variables, namespace) {
  const job = await callLossless("PUT", url`/v1/jobs/parse?namespace=${namespace}`, {
    JobHCL: source,
    Variables: variables,
  });
  Object.assign(job, { ID: job.ID || job.Name, Namespace: job.Namespace || namespace });
  const plan = await call("PUT", jobRoute(job, "/plan"), { Job: job, Diff: true });
  return {
    job,
    plan,
    submission: { Source: source, Variables: variables, Format: /^\s*\{/.test(source) ? "json" : "hcl2" },
  };
}

/** @param {Planned} planned */
async function submit({ job, plan, submission }) {
  await call("PUT", jobRoute(job), {
    Job: job,
    Submission: submission,
    EnforceIndex: true,
    JobModifyIndex: plan.JobModifyIndex,
  });
  go(to.job(job.ID, job.Namespace));
  toast(`Submitted ${job.ID}.`);
}
