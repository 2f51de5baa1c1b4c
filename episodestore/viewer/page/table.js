// The episode table. The server filters and sorts; only the rows in sight are fetched and drawn.

import { ask, upon } from "./api.js";
import { columns } from "./columns.js";
import { $, el, redraw, redrawFor, styled } from "./dom.js";
import { clamp, grouped } from "./format.js";
import * as marks from "./marks.js";
import { on, order, state } from "./state.js";
import { coalesced } from "./turns.js";

const ROW = 40;
const MARGIN = 30; // Rows fetched beyond each edge.
const TALLEST = 8e6; // Browsers limit an element's height, so beyond this the scrollbar is scaled.

/** The rows that are held, from the one numbered `first`; their `total`; and the `version` that they are of. */
export let held = { first: 0, rows: [], total: 0, version: null };
let isStale = false;
let drawn = new Map();

function scale() {
  const [height, sight] = [held.total * ROW, $("scroller").clientHeight];
  return height > TALLEST ? (height - sight) / (TALLEST - sight) : 1;
}

const offset = () => $("scroller").scrollTop * scale();
const inSight = () => [Math.floor(offset() / ROW), Math.ceil((offset() + $("scroller").clientHeight) / ROW)];

/** A filter that was good can go bad, as when an undo removes its attribute. */
function refused(error) {
  if (error.status !== 400) throw error;
  return { rows: [], total: 0, version: state.store.version, hint: error.message };
}

const load = coalesced(async () => {
  if (!state.store) return;
  const [from, to] = inSight();
  if (isStale || from < held.first || Math.min(to, held.total) > held.first + held.rows.length) {
    isStale = false;
    const first = Math.max(0, from - MARGIN);
    held = { first, ...(await ask("rows", { ...order(), first, count: to + MARGIN - first }).catch(refused)) };
    $("hint").textContent = held.hint;
    $("count").textContent = state.filter ? `${grouped(held.total)} of ${grouped(state.store.episodes)}` : "";
    $("extent").style.height = `${Math.min(held.total * ROW, TALLEST)}px`;
  }
  draw();
});

export function reload() {
  isStale = true;
  return load();
}

/** Return the number of an episode's row, or null. */
export async function placeOf(id) {
  const at = held.rows.findIndex((row) => row.id === id);
  if (at >= 0) return held.first + at;
  return held.rows.length === held.total ? null : ask("place", { ...order(), id }).catch(upon(400, null));
}

export async function rowAt(place) {
  if (place < 0 || place >= held.total) return undefined;
  return held.rows[place - held.first] ?? (await ask("rows", { ...order(), first: place, count: 1 })).rows[0];
}

/** Return the runs of the listed ids, in the version that the table shows. `rows` has a `first` and a `stop`. */
export const listedIds = (rows) => ask("ids", { ...order(), ...rows, at: state.at ?? held.version });

export function reveal(place) {
  $("scroller").scrollTop = clamp(offset(), (place + 1) * ROW - $("scroller").clientHeight, place * ROW) / scale();
}

function heading({ key, name }) {
  const ariaSort = { [key]: "ascending", [`-${key}`]: "descending" }[state.sort] ?? "none";
  const button = el("button", { name: key, title: `Sort by ${name}` }, name);
  return el("span", { role: "columnheader", ariaSort }, button);
}

function drawHead(shown) {
  const title = "Mark all that are listed";
  const all = el("input.edits", { type: "checkbox", name: "all", ariaLabel: title, title });
  redrawFor($("head"), [shown, state.sort], () => [all, ...shown.map(heading)]);
  const isAll = marks.size() === held.total;
  Object.assign($("head").firstChild, { checked: isAll && held.total > 0, indeterminate: !isAll && marks.size() > 0 });
  styled($("table"), { columns: shown.map(({ width }) => width).join(" "), longest: state.store.longest });
}

function rowElement(row, shown) {
  const box = el("input.edits", { type: "checkbox", name: `mark ${row.id}`, ariaLabel: `Mark episode ${row.id}` });
  const element = el("div.row", { role: "row" }, box, ...shown.map((column) => column.draw(row)));
  element.dataset.id = row.id;
  return element;
}

function draw() {
  if (held.version === null) return;
  const shown = columns();
  drawHead(shown);
  const [from, to] = inSight();
  const start = Math.max(from, held.first);
  const elements = new Map();
  for (const row of held.rows.slice(start - held.first, Math.max(0, to - held.first))) {
    const look = JSON.stringify([row, shown.map(({ key }) => key), state.verdict, state.store.cover]);
    const element = drawn.get(look) ?? rowElement(row, shown);
    element.ariaSelected = row.id === state.episode?.id;
    element.firstChild.checked = marks.has(row.id);
    elements.set(look, element);
  }
  $("rows").style.top = `${$("scroller").scrollTop - offset() + start * ROW}px`;
  redraw($("rows"), [...elements.values()]);
  drawn = elements;
}

$("scroller").onscroll = () => {
  draw();
  load();
};
new ResizeObserver(load).observe($("scroller"));
on("episode marks mode", draw);
