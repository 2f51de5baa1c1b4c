// The grid: the page of the list that has the current episode, playing side by side on one clock.

import { ask } from "./api.js";
import { choose } from "./choosing.js";
import { $, offer, redraw } from "./dom.js";
import { grouped } from "./format.js";
import * as marks from "./marks.js";
import { ticks } from "./playback.js";
import { change, on, order, state } from "./state.js";
import * as table from "./table.js";
import { Tile } from "./tile.js";
import { coalesced } from "./turns.js";

export const PAGE = 12;
const MOST_LOADING = 3; // A browser makes six requests at a time, and the keys need some.
const REST_SECONDS = 0.7; // On the last frames, before all start again.

let tiles = new Map();
let first = 0;
let seconds = 0;
let loading = 0;
let isRunning = false;

async function loadTiles() {
  const tile = [...tiles.values()].find((one) => !one.isAskedFor);
  if (!tile || loading === MOST_LOADING || state.view !== "grid") return;
  loading++;
  const loaded = tile.load();
  loadTiles();
  await loaded;
  loading--;
  tile.show(seconds);
  loadTiles();
}

const load = coalesced(async () => {
  if (state.view !== "grid" || !state.store) return;
  const { cover, cameras, curves } = state.store;
  const actionsFirst = curves.toSorted((a, b) => /action/.test(b) - /action/.test(a));
  offer($("source"), [...new Set([cover, ...cameras, ...actionsFirst])].filter(Boolean));
  const place = Math.min(state.place ?? first, Math.max(0, table.held.total - 1));
  const start = place - (place % PAGE);
  const { rows, total } = table.held.total ? await ask("rows", { ...order(), first: start, count: PAGE }) : table.held;
  if (start !== first) [first, seconds] = [start, 0];
  const before = tiles;
  tiles = new Map();
  for (const row of rows) {
    const key = JSON.stringify([row.id, row.digest, $("source").value]);
    const kept = before.get(key);
    tiles.set(key, kept && !kept.hasFailed ? kept : new Tile(row.id, $("source").value));
    tiles.get(key).describe(row);
  }
  const elements = [...tiles.values()].map((tile) => tile.element);
  redraw($("grid"), elements);
  $("page").textContent = total ? `${grouped(first + 1)}–${grouped(first + rows.length)} of ${grouped(total)}` : "";
  highlight();
  $("grid").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  loadTiles();
});

function highlight() {
  for (const { element, box } of tiles.values()) {
    const id = Number(element.dataset.id);
    element.ariaCurrent = id === state.episode?.id;
    box.checked = marks.has(id);
  }
}

async function run() {
  isRunning = true;
  for await (const passed of ticks()) {
    if (!state.playing || state.view !== "grid") break;
    const longest = Math.max(0, ...[...tiles.values()].map((tile) => tile.seconds));
    seconds = seconds > longest + REST_SECONDS * $("speed").value ? 0 : seconds + passed;
    for (const tile of tiles.values()) tile.show(seconds);
  }
  isRunning = false;
}

let wasShown = false;

on("mode", () => {
  const isShown = state.view === "grid";
  if (isShown && !wasShown) load();
  if (isShown && state.playing && !isRunning) run();
  wasShown = isShown;
});
on("place", load);
on("episode marks", highlight);
$("source").onchange = load;
$("grid").onclick = choose;
$("grid").ondblclick = (event) => event.target.closest(".screen") && change({ view: "player", playing: false });
