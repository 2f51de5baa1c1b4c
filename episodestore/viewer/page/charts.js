// A chart whose bars are buttons. Each shows all episodes faintly and the listed ones in full, and a click filters.

import { filterHas, toggleTerm } from "./choosing.js";
import { el, styled } from "./dom.js";
import { dimension, grouped } from "./format.js";
import { state } from "./state.js";

/** A chart is one stop for Tab, and the arrows move along it. */
function moveAlong(event) {
  const way = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!way) return;
  event.preventDefault();
  event.stopPropagation();
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  buttons[buttons.indexOf(event.target) + way]?.focus();
}

/** `noun` is what the bars count. */
export function chart({ title, kind, bars, more }, noun) {
  const tallest = Math.max(...bars.map((bar) => bar.all));
  const terms = bars.map((bar) => bar.term);
  const firstUsed = bars.find((bar) => bar.all);
  const button = (bar) => {
    const { term, all, listed, text, low, high } = bar;
    if (!all) return el("span");
    const count = state.filter ? `${grouped(listed)} of ${grouped(all)}` : grouped(all);
    const ariaLabel = `${title} ${text ?? `${low} to under ${high}`}: ${count} ${noun}`.trim();
    const onclick = () => toggleTerm(term, terms);
    const properties = { name: term, ariaLabel, title: ariaLabel, ariaPressed: filterHas(term), onclick };
    const words = kind === "categories" ? [el("span", {}, text || "(empty)"), el("output", {}, count)] : [];
    const element = el("button", { ...properties, tabIndex: bar === firstUsed ? 0 : -1 }, ...words);
    element.classList.toggle("none", !listed);
    return styled(element, { all: all / tallest, listed: listed / tallest });
  };
  const edges = kind === "histogram" && bars.length > 0 && [bars[0].low, bars.at(-1).text ?? bars.at(-1).high];
  const rest = more > 0 && el("span.dim", {}, `and ${grouped(more)} more`);
  return el(
    "figure.card",
    {},
    title !== "" && el("figcaption", {}, el("b", { title }, dimension(title)), rest),
    bars.length ? el(`div.${kind}`, { onkeydown: moveAlong }, ...bars.map(button)) : el("p.dim.ends", {}, "No values"),
    edges && el("div.ends.dim", {}, ...edges.map((edge) => el("span", {}, edge))),
  );
}
