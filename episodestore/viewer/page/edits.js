// The edits that need no form.

import { upon } from "./api.js";
import { counted, grouped, stepsNamed } from "./format.js";
import * as marks from "./marks.js";
import * as player from "./player.js";
import * as range from "./range.js";
import { nextToJudge } from "./review.js";
import { save } from "./saving.js";
import { state } from "./state.js";
import { isOnMarked, target } from "./target.js";

/** If the server does not answer, the edit is tried all the same, and then says that it was not saved. */
const nextInReview = () => (state.reviewing && !isOnMarked() ? nextToJudge().catch(upon(0)) : undefined);

/** In the grid a verdict uses up the ticks, which would else be out of sight on the next page, and get its verdict too. */
export async function judge(isGood) {
  const { name, body } = target();
  const attrs = { [state.verdict]: String(isGood) };
  const words = `Set ${state.verdict} to ${isGood} in ${name}`;
  const usesTicks = state.view === "grid" && isOnMarked();
  const error = await save("relabel", { ...body, attrs }, { words, next: await nextInReview() });
  if (usesTicks && !error) marks.clear();
}

export async function remove() {
  const { name, body } = target();
  return save("delete", body, { words: `Deleted ${name}`, next: await nextInReview() });
}

/** Marked episodes each lose as many steps at either end as the shown one would. */
export async function trim() {
  const { name, body } = target();
  const [head, tail] = [range.start, state.episode.length - range.stop];
  const cuts = [head && `the first ${counted(head, "step")}`, tail && `the last ${counted(tail, "step")}`];
  const { ending } = state.episode;
  const loss = tail && ending === "terminated" ? "; it is no longer terminated" : "";
  const words = isOnMarked()
    ? `Cut ${cuts.filter(Boolean).join(" and ")} of ${name}`
    : `Trimmed ${name} to ${stepsNamed(range.start, range.stop)}${loss}`;
  const [step, { id, digest }] = [player.step, state.episode];
  if (await save("trim", { ...body, start: head, stop: tail ? -tail : null }, { words })) return;
  range.reset();
  const isTrimmed = state.episode?.id === id && state.episode.digest !== digest;
  if (isTrimmed) player.seek(step - head); // The same frame.
}

export const canSplit = () => player.step > 0 && player.step < state.episode.length;

export function split() {
  const { name, body } = target();
  player.seek(player.step);
  return save("split", { ...body, at: player.step }, { words: `Split ${name} at step ${grouped(player.step)}` });
}
