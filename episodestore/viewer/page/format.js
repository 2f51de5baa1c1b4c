// Numbers, names and colours, as the page shows them.

import { el } from "./dom.js";

export const COLOURS = [
  "#4f7cf0",
  "#f08c2e",
  "#22a879",
  "#e5516b",
  "#9a6ce6",
  "#1fb0cf",
  "#c9a512",
  "#e070c0",
  "#7fae2c",
  "#a8734f",
  "#7d8aa3",
  "#2f8f9d",
];

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const grouped = (count) => count.toLocaleString("en-US");
export const plural = (count, noun) => noun + (count === 1 ? "" : "s");
export const counted = (count, noun) => `${grouped(count)} ${plural(count, noun)}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dimension = (label) => (/^\d+(,\d+)*$/.test(label) ? `[${label}]` : label);
export const ending = (name) => el(`span.ending.${name}`, { title: name }, name === "none" ? "no ending" : name);

/** Name the steps from `start` up to `stop` by the first and the last. */
export const stepsNamed = (start, stop) =>
  stop - start === 1 ? `step ${grouped(start)}` : `steps ${grouped(start)}–${grouped(stop - 1)}`;

/** Show the text of an attribute that judges an episode. */
export function verdict(text) {
  const kind = { true: "good", 1: "good", false: "bad", 0: "bad" }[text];
  return el(typeof kind === "string" ? `span.verdict.${kind}` : "span.dim", {}, text ?? "–");
}

export function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return [(bytes / 1000 ** unit).toFixed(unit ? 1 : 0), ["B", "kB", "MB", "GB", "TB"][unit]];
}

const colourOfLabel = new Map();

/** Give each label a colour that it keeps from one episode to the next. */
export function colourOf(label) {
  if (!colourOfLabel.has(label)) colourOfLabel.set(label, COLOURS[colourOfLabel.size % COLOURS.length]);
  return colourOfLabel.get(label);
}
