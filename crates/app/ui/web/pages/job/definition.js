// The file that a job came from, or the job as it is stored.

import { withParams } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { choice } from "../../widgets/filters.js";
import { card, loaded } from "../../widgets/layout.js";
import { jobRoute } from "./routes.js";

/**
 * The values of the file's variables, as one variable file.
 * @param {Submission} submission
 */
export function variableFile({ Variables, VariableFlags }) {
  const quoted = (/** @type {string} */ value) => JSON.stringify(value).replace(/([$%])\{/g, "$1$1{");
  // A flag gives a list or an object as an expression, and anything else as bare text.
  const flags = Object.entries(VariableFlags ?? {}).map(
    ([name, value]) => `${name} = ${/^\s*[[{]/.test(value) ? value : quoted(value)}`,
  );
  return [Variables.trim(), ...flags].filter(Boolean).join("\n");
}

/** @type {import("./page.js").Tab} */
export function definition(view, job) {
  const text = (/** @type {string} */ content) => h("pre.source", { tabindex: 0 }, content);
  const stored = () => text(JSON.stringify(job, null, 2));
  /** @type {Live<Submission>} */
  const source = view.refetchAfter(withParams(jobRoute(job, "/submission"), { version: job.Version }));
  if (source.error?.status === 404) return card("As stored; its file was not kept", stored());
  return loaded(source, (submission) => {
    const form = choice(view, "as", "Form", [
      ["", "Job file"],
      ["json", "As stored"],
    ]);
    const variables = variableFile(submission);
    return [
      card(`Version ${job.Version}`, view.param("as") ? stored() : text(submission.Source), form),
      variables && card("Variables", text(variables)),
    ];
  });
}
