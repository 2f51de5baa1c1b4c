// Keeping the list and the shown episode together. All of this is called in a turn.

import { ask } from "./api.js";
import { counted, clamp } from "./format.js";
import * as marks from "./marks.js";
import { notify } from "./notices.js";
import * as player from "./player.js";
import { emit, state } from "./state.js";
import * as table from "./table.js";

/** The row that the shown episode had last. When it leaves the list, its successor is there. */
let lastPlace = 0;

async function locate() {
  state.place = state.episode && (await table.placeOf(state.episode.id));
  lastPlace = state.place ?? lastPlace;
  emit("place");
}

export async function go(id, step = 0) {
  await player.open(id, step);
  await locate();
  if (state.place !== null) table.reveal(state.place);
}

/** Open the episode some rows away. */
export async function move(rows) {
  const from = state.place ?? lastPlace - (rows > 0 ? 1 : 0);
  const row = await table.rowAt(clamp(from + rows, 0, table.held.total - 1));
  if (row && row.id !== state.episode?.id) await go(row.id);
}

/** Show an episode that has a row: this one if it has, or else the one that has taken the place of the last. */
export async function settle(id) {
  if (id !== undefined && (await table.placeOf(id)) !== null) {
    if (id !== state.episode?.id) return go(id);
    await player.reload();
    return locate();
  }
  const row = await table.rowAt(Math.min(lastPlace, table.held.total - 1));
  if (row) return go(row.id);
  player.close(
    state.store.episodes ? "No episode fits the filter." : "No episodes yet. They appear as they are recorded.",
  );
  await locate();
}

async function relist() {
  const [, dropped] = await Promise.all([table.reload(), marks.prune()]);
  emit("list");
  return dropped;
}

/** Load the store's state and the list anew. The caller sees to the shown episode. */
export async function reloadList(query) {
  const latest = await ask("store", query);
  if (state.store && latest.identity !== state.store.identity) {
    location.replace(location.pathname); // The viewer was started again, on another store.
    await new Promise(() => {});
  }
  const isFirst = !state.store;
  state.store = latest;
  if (isFirst) marks.restore();
  emit("store");
  return relist();
}

/** Follow what others have written. The shown episode stays, or says that it is gone: no other slips under a key. */
export async function refresh(query) {
  await reloadList(query);
  if (player.isIdle()) return settle();
  await player.reload();
  await locate();
}

/** List the episodes by another filter or order. */
export async function reorder(order) {
  Object.assign(state, order);
  lastPlace = 0;
  table.reveal(0);
  const dropped = await relist();
  if (dropped) notify(`Unmarked ${counted(dropped, "episode")} that the filter hides.`);
  await settle("sort" in order ? undefined : state.episode?.id);
  table.reveal(lastPlace);
}

/** Show an earlier version or a tag, or with null the current one. */
export async function showVersion(at) {
  if (at !== null) await ask("rows", { at, first: 0, count: 0 }); // It may have been compacted away.
  state.at = at;
  marks.clear();
  await reloadList();
  await settle(state.episode?.id);
  emit("mode");
}
