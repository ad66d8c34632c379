// Follows a task's output.
//
// Invariant: it holds a bounded tail, and no connection while the tab is hidden.

import { asApiError, request, url } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { pause, visible } from "../../core/live.js";
import { choice } from "../../widgets/filters.js";
import { card } from "../../widgets/layout.js";

const FIRST_BYTES = 50_000;
const MAX_CHARACTERS = 300_000;
const RETRY_MS = 3000;
/** Bounds how often a flood of output lays the page out. */
const SHOW_MS = 100;
/** Colours and cursor movements, which mean nothing here. */
const ESCAPES = /\x1b\[[\d;?]*[A-Za-z]/g;

/** @param {View} view @param {Alloc} alloc @param {string} task */
export function logsCard(view, alloc, task) {
  const type = view.param("output") === "stderr" ? "stderr" : "stdout";
  const path = url`/v1/client/fs/logs/${alloc.ID}?task=${task}&type=${type}&plain=true&follow=true&origin=end&offset=${FIRST_BYTES}`;
  // The stream ends with the task, so each new start of the task opens it again.
  const state = alloc.TaskStates[task];
  const log = view.keep(
    `${path} ${state?.Restarts} ${state?.State === "running"}`,
    (signal) => new Log(path, signal, view.redraw),
  );
  const tools = [
    !log.isAtEnd && h("button.button.small", { onclick: () => log.toEnd() }, "Follow"),
    choice(view, "output", "Output", [
      ["", "stdout"],
      ["stderr", "stderr"],
    ]),
  ];
  const note = log.error || (log.length === 0 && `Nothing on ${type} yet.`);
  return card(`Logs of ${task}`, h("div.logs", {}, log.element, note && h("p.log-note", {}, note)), tools);
}

class Log {
  element = Object.assign(document.createElement("pre"), { className: "log", tabIndex: 0, ariaLabel: "Output" });
  length = 0;
  isAtEnd = true;
  error = "";
  /** Read, and not yet shown. */
  #pending = "";
  #timer = 0;

  /** @param {string} path @param {AbortSignal} signal @param {() => void} changed */
  constructor(path, signal, changed) {
    this.changed = changed;
    this.element.onscroll = () => {
      const { scrollHeight, scrollTop, clientHeight } = this.element;
      this.isAtEnd = scrollHeight - scrollTop - clientHeight < 24;
      changed();
    };
    this.#follow(path, signal);
  }

  toEnd() {
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** @param {string} path @param {AbortSignal} signal */
  async #follow(path, signal) {
    while (!signal.aborted) {
      const attempt = new AbortController();
      const end = () => attempt.abort();
      signal.addEventListener("abort", end, { signal: attempt.signal });
      document.addEventListener("visibilitychange", () => document.hidden && end(), { signal: attempt.signal });
      try {
        await this.#read(await request(path, { signal: attempt.signal }));
        return;
      } catch (thrown) {
        if (attempt.signal.aborted) continue;
        const error = asApiError(thrown);
        this.error = error.message;
        this.changed();
        if (error.status === 403) return;
        await pause(RETRY_MS, signal);
      } finally {
        end();
        await visible(signal);
      }
    }
  }

  /** @param {Response} response */
  async #read(response) {
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    [this.element.textContent, this.#pending, this.length, this.error] = ["", "", 0, ""];
    this.changed();
    for (let piece = await reader?.read(); piece?.value !== undefined; piece = await reader?.read()) {
      this.#pending = (this.#pending + piece.value).slice(-MAX_CHARACTERS);
      if (!this.#timer) this.#timer = setTimeout(() => this.#show(), SHOW_MS);
    }
  }

  #show() {
    const text = this.#pending.replace(ESCAPES, "");
    if (this.length === 0) this.changed();
    [this.#pending, this.#timer] = ["", 0];
    this.element.append(text);
    this.length += text.length;
    while (this.length > MAX_CHARACTERS && this.element.firstChild instanceof Text) {
      this.length -= this.element.firstChild.length;
      this.element.firstChild.remove();
    }
    if (this.isAtEnd) this.toEnd();
  }
}
