// A job's versions, each with how it differs from the one before.

import { withParams } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { diffLines } from "../../widgets/diff.js";
import { badge, tag, when } from "../../widgets/inline.js";
import { card, empty, loaded } from "../../widgets/layout.js";
import { revertButton } from "./actions.js";
import { jobRoute } from "./routes.js";

/** @type {import("./page.js").Tab} */
export function versions(view, job, live) {
  /** @type {Live<{Versions: Job[], Diffs: Diff[]}>} */
  const history = view.refetchAfter(withParams(jobRoute(job, "/versions"), { diffs: "true" }), live);
  return loaded(history, ({ Versions, Diffs }) =>
    Versions.map((version, at) => {
      const isCurrent = version.Version === job.Version;
      const marks = [
        version.VersionTag && tag(version.VersionTag.Name),
        version.Stable && badge({ word: "stable", tone: "good" }),
        isCurrent && badge({ word: "current", tone: "busy" }),
        h("span.muted", {}, when(version.SubmitTime)),
        !isCurrent && revertButton(job, version.Version),
      ];
      const oldest = version.Version === 0 ? "The first version." : "The oldest version that is kept.";
      return h(
        "div",
        { key: version.Version },
        card(`Version ${version.Version}`, Diffs[at] ? diffLines(Diffs[at]) : empty(oldest), marks),
      );
    }),
  );
}
