// Many nodes as one square each, coloured by how full they are. All squares of one colour are a single element.

import { h } from "../../core/dom.js";
import { counted, percent, share } from "../../core/format.js";
import { go, to } from "../../core/links.js";
import { ofNode } from "../../core/status.js";

const LEVELS = 5;
const SHADES = [...Array.from({ length: LEVELS + 1 }, (_, level) => `heat-${level}`), "faded", "busy", "warn", "bad"];
/** The area, in square pixels, that a whole fleet should about fill. */
const AREA = 330_000;

/**
 * @param {View} view
 * @param {string} name
 * @param {OverviewNode[]} nodes
 * @param {{by: keyof Resources, marked?: Set<string>, fleet: number}} options nodes that are not `marked` fade
 */
export function heatGrid(view, name, nodes, { by, marked, fleet }) {
  const state = view.keep(`grid ${name}`, () => ({ hovered: -1 }));
  const width = document.querySelector(".overview .padded")?.firstElementChild?.clientWidth;
  if (!width) view.redraw();
  const step = Math.max(4, Math.min(26, Math.floor(Math.sqrt(Math.min(AREA, (width ?? 0) ** 2) / fleet))));
  const columns = Math.max(1, Math.floor((width || 600) / step));
  const side = step - (step > 9 ? 2 : 1);
  const corner = (/** @type {number} */ at) => [(at % columns) * step, Math.floor(at / columns) * step];
  const utilization = (/** @type {OverviewNode} */ node, what = by) => share(node.Allocated[what], node.Capacity[what]);

  const paths = view.memo(`paths ${name}`, [nodes, by, marked, columns, step], () => {
    const squares = new Map(SHADES.map((shade) => [shade, ""]));
    nodes.forEach((node, at) => {
      const { tone } = ofNode(node);
      const heat = `heat-${Math.min(LEVELS, Math.ceil(utilization(node) * LEVELS))}`;
      const shade = marked && !marked.has(node.ID) ? "faded" : tone === "good" ? heat : tone;
      squares.set(shade, `${squares.get(shade) ?? ""}M${corner(at).join(" ")}h${side}v${side}h-${side}z`);
    });
    return [...squares].map(([shade, d]) => h("path", { class: shade, d }));
  });

  const under = (/** @type {MouseEvent} */ event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    const [column, row] = [event.clientX - box.left, event.clientY - box.top].map((offset) =>
      Math.floor(offset / step),
    );
    return column < columns ? row * columns + column : -1;
  };
  const hover = (/** @type {number} */ at) => at !== state.hovered && view.change(state, { hovered: at });
  const listeners = {
    onmousemove: (/** @type {MouseEvent} */ event) => void hover(under(event)),
    onmouseleave: () => void hover(-1),
    onclick: (/** @type {MouseEvent} */ event) => nodes[under(event)] && go(to.node(nodes[under(event)].ID)),
  };
  const node = nodes[state.hovered];
  const [x, y] = corner(state.hovered);
  const place = {
    top: `${y + step + 6}px`,
    [x < (columns * step) / 2 ? "left" : "right"]: `${Math.min(x, columns * step - x)}px`,
  };
  const label = `${counted(nodes.length, "node")} by how full they are. The page of nodes lists them.`;
  const size = { width: columns * step, height: Math.ceil(nodes.length / columns) * step };
  return h(
    "div.heat",
    {},
    h(
      "svg",
      { ...size, ...listeners, role: "img", "aria-label": label },
      paths,
      node && h("rect", { x, y, width: side, height: side }),
    ),
    node &&
      h(
        "div.hint",
        { style: place },
        h("b", {}, node.Name),
        `${ofNode(node).word}, ${counted(node.Allocs, "allocation")}`,
        h(
          "span.muted",
          {},
          `CPU ${percent(utilization(node, "CPU"))} · memory ${percent(utilization(node, "MemoryMB"))}`,
        ),
      ),
  );
}

export function heatKey() {
  const swatch = (/** @type {string} */ shade) => h("i", { class: shade });
  return h(
    "div.heat-key",
    {},
    h("span", {}, "empty", SHADES.slice(0, LEVELS + 1).map(swatch), "full"),
    h("span", {}, swatch("busy"), "draining"),
    h("span", {}, swatch("warn"), "ineligible or disconnected"),
    h("span", {}, swatch("bad"), "down"),
  );
}
