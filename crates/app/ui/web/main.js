// Draws the page that the address names, again whenever its data or the address changes.

import { h, render } from "./core/dom.js";
import { onClick } from "./core/links.js";
import { followSignInLink } from "./core/sign-in-link.js";
import { applyTheme } from "./core/theme.js";
import { secret } from "./core/token.js";
import { View } from "./core/view.js";
import { route } from "./routes.js";
import { notice } from "./widgets/layout.js";
import { menu } from "./widgets/menu.js";
import { openSearch } from "./widgets/search.js";

/** Keeps texts such as "2m ago" current. */
const CLOCK_MS = 5000;

const linkProblem = await followSignInLink();
const app = /** @type {HTMLElement} */ (document.getElementById("app"));
/** The menu's view, which lasts as long as the token. */
let frame = new View(redraw);
let token = secret();
let view = new View(redraw);
let visits = 0;
let isDue = false;
/** @type {Element | null} */
let lastField = null;

function redraw() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

function draw() {
  isDue = false;
  const { section, page } = route(location.pathname);
  let content;
  try {
    content = view.draw(() => page(view));
  } catch (error) {
    console.error(error);
    content = notice("bad", `This page has failed, which is a bug in Tarpan: ${error}`);
  }
  const stale = view.read.find(
    (live) => live.value !== undefined && live.error && [0, 503].includes(live.error.status),
  );
  document.title = view.title ? `${view.title} · Tarpan` : "Tarpan";
  render(app, [
    h("a.skip", { href: "#main", onclick: focusPage }, "Skip to the content"),
    frame.draw(() => menu(frame, section)),
    h(
      "main",
      { id: "main", tabindex: -1, key: visits },
      h(
        "div.offline",
        { role: "status" },
        stale && notice("warn", `Not up to date, and trying again. ${stale.error?.message}`),
      ),
      visits === 0 && linkProblem && notice("bad", linkProblem),
      content,
    ),
  ]);
  // The browser honours `autofocus` only once for a whole document.
  const field = document.querySelector("main [autofocus]");
  if (field !== lastField && field instanceof HTMLElement) field.focus();
  lastField = field;
}

/** @param {Event} [event] */
function focusPage(event) {
  event?.preventDefault();
  document.getElementById("main")?.focus({ preventScroll: true });
}

function visit() {
  document.querySelector("dialog")?.close();
  if (token !== secret()) {
    frame.close();
    [frame, token] = [new View(redraw), secret()];
  }
  view.close();
  view = new View(redraw);
  visits += 1;
  draw();
  if (!document.activeElement?.closest("main")) focusPage();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select");
  const wantsSearch = event.ctrlKey || event.metaKey ? event.key === "k" : event.key === "/" && !isTyping;
  if (!wantsSearch || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  openSearch();
}

applyTheme();
addEventListener("popstate", visit);
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("resize", redraw);
// Another tab has signed in or out, or changed the theme.
addEventListener("storage", () => {
  applyTheme();
  if (token === secret()) redraw();
  else visit();
});
setInterval(redraw, CLOCK_MS);
draw();
