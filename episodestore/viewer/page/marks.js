// The marked episodes. Each is a row of the table: a mark that a filter or an edit would hide is dropped.

import { ask, upon } from "./api.js";
import { forTab } from "./kept.js";
import { emit, on, order, state } from "./state.js";

let ids = new Set();

const keptName = () => `marks of ${state.store.identity}`;

export const size = () => ids.size;
export const has = (id) => ids.has(id);

/** Return the first and the last id of each run of consecutive ones, as the server takes and gives them. */
export function runs() {
  const found = [];
  for (const id of Float64Array.from(ids).sort()) {
    if (found.at(-1)?.[1] === id - 1) found.at(-1)[1] = id;
    else found.push([id, id]);
  }
  return found;
}

function* idsIn(someRuns) {
  for (const [first, last] of someRuns) for (let id = first; id <= last; id++) yield id;
}

function changed() {
  forTab.set(keptName(), runs());
  emit("marks");
}

/** Marking turns the edits to the marked episodes, except in a review, which goes on take by take. */
export function set(someRuns, isMarked) {
  for (const id of idsIn(someRuns)) isMarked ? ids.add(id) : ids.delete(id);
  if (isMarked && !(state.reviewing && state.view === "player")) state.onMarked = true;
  changed();
}

export const toggle = (id) => set([[id, id]], !has(id));
export const clear = () => set(runs(), false);

/** After a reload the edits act on what they did before it. */
export function restore() {
  ids = new Set(idsIn(forTab.get(keptName()) ?? []));
  state.onMarked = forTab.get(`use of ${keptName()}`) ?? false;
  changed();
}

on("marks mode", () => ids.size && forTab.set(`use of ${keptName()}`, state.onMarked));

/** Drop the marks that have no row, and return how many that were. */
export async function prune() {
  if (!ids.size) return 0;
  const listed = await ask("ids", order()).catch(upon(400, []));
  const before = ids.size;
  ids = new Set([...idsIn(listed)].filter(has));
  if (ids.size < before) changed();
  return before - ids.size;
}
