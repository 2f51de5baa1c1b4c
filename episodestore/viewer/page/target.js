// Which episodes an edit acts on: the one on the screen, or the marked ones. The bar of edits always says which.

import { $ } from "./dom.js";
import { counted, grouped } from "./format.js";
import * as marks from "./marks.js";
import { on, state } from "./state.js";
import * as table from "./table.js";

export const isOnMarked = () => marks.size() > 0 && (state.onMarked || !seesEpisode());
export const seesEpisode = () => state.episode !== null && state.view !== "overview";
export const hasTarget = () => isOnMarked() || seesEpisode();

/** Return their `name`, and the `body` of a request: their ids, and the version in which the user sees them. */
export function target() {
  if (isOnMarked()) {
    return { name: counted(marks.size(), "marked episode"), body: { ids: marks.runs(), version: table.held.version } };
  }
  const { id, version } = state.episode;
  return { name: `episode ${id}`, body: { ids: [[id, id]], version } };
}

on("episode marks mode", () => {
  $("on-shown").hidden = !seesEpisode();
  $("on-shown").textContent = `Episode ${state.episode?.id}`;
  $("marked").hidden = $("marked").nextElementSibling.hidden = !marks.size();
  $("marked").textContent = `${grouped(marks.size())} marked`;
  $("actions").hidden = !hasTarget();
  $("actions").classList.toggle("on-marked", isOnMarked());
});
