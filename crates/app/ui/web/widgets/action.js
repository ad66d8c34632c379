// Buttons that change the cluster. Each asks first, and shows a refusal where it asked.

import { asApiError } from "../core/api.js";
import { h, render } from "../core/dom.js";

const TOAST_MS = 5000;

/**
 * @typedef {object} Action
 * @property {string} label on the button, and on the one that confirms
 * @property {string} question
 * @property {Content} [detail] what will happen, and any fields to fill in
 * @property {"primary" | "danger"} [look]
 * @property {(form: FormData) => Promise<unknown>} run
 * @property {string} done
 */

/**
 * What is confirmed is what was shown: later changes to the page do not reach an open question.
 * @param {Action} action
 * @param {string} [size]
 */
export function actionButton(action, size = "") {
  return h(
    "button.button",
    { key: action.label, class: `${action.look ?? ""} ${size}`, onclick: () => ask(action) },
    action.label,
  );
}

/**
 * It leaves the document when it closes.
 * @param {string} label
 * @param {string} [kind]
 */
export function openDialog(label, kind = "") {
  const dialog = Object.assign(document.createElement("dialog"), { className: kind, ariaLabel: label });
  dialog.onclose = () => dialog.remove();
  dialog.onmousedown = (event) => void (event.target === dialog && dialog.close());
  return document.body.appendChild(dialog);
}

/** @param {Action} action */
function ask({ label, question, detail, look, run, done }) {
  const dialog = openDialog(question);
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    draw(true, "");
    try {
      await run(new FormData(/** @type {HTMLFormElement} */ (event.target)));
      dialog.close();
      toast(done);
    } catch (error) {
      const { message } = asApiError(error);
      if (dialog.open) draw(false, message);
      else toast(`${label} failed: ${message}`);
    }
  };
  const draw = (/** @type {boolean} */ disabled, /** @type {string} */ error) => {
    const cancel = h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const confirm = h("button.button.solid", { class: look ?? "primary", disabled }, label);
    const refusal = error && h("div.notice.bad", { role: "alert" }, error);
    render(
      dialog,
      h("form", { onsubmit }, h("h2", {}, question), detail, refusal, h("div.actions", {}, cancel, confirm)),
    );
  };
  draw(false, "");
  dialog.showModal();
}

/** @param {string} text */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const note = Object.assign(document.createElement("div"), { className: "toast", role: "status", textContent: text });
  setTimeout(() => note.remove(), TOAST_MS);
  document.body.append(note);
}

/** @param {string} label @param {Content} control */
export function field(label, control) {
  return h("label.field", {}, label, control);
}

/** @param {string} name @param {string} label @param {boolean} [checked] */
export function checkbox(name, label, checked = false) {
  return h("label.tick", {}, h("input", { type: "checkbox", name, checked }), label);
}

/** @param {Content[]} content */
export function helpText(...content) {
  return h("p.muted", {}, content);
}
