// Asks for a token, and keeps it only once the cluster has accepted it.

import { asApiError, request } from "../core/api.js";
import { h } from "../core/dom.js";
import { go } from "../core/links.js";
import { saveSecret } from "../core/token.js";

/**
 * @param {View} view
 * @param {string} refusal why the present token will not do
 * @param {string} [next]
 */
export function signInForm(view, refusal, next = location.pathname + location.search) {
  view.title = "Sign in";
  const state = view.keep("sign-in", () => ({ error: "" }));
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    const token = String(form.get("token")).trim();
    try {
      await request("/v1/acl/token/self", { token });
      saveSecret(token, form.has("lasting"));
      go(next);
    } catch (error) {
      state.error = asApiError(error).message;
      view.redraw();
    }
  };
  const secret = { name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("span.logo"),
    h("h1", {}, "Sign in"),
    h(
      "p.muted",
      {},
      refusal ? `Your token does not open this page: ${refusal}` : "Paste the secret of an access token.",
    ),
    h("label.field", {}, "Token", h("input", secret)),
    h("label.tick", {}, h("input", { name: "lasting", type: "checkbox" }), "Stay signed in, in all tabs"),
    state.error && h("div.notice.bad", { role: "alert" }, state.error),
    h("button.button.primary", {}, "Sign in"),
  );
}
