// The form that labels a range of steps, as with a subtask.

import { $, offer } from "./dom.js";
import { stepsNamed } from "./format.js";
import { openForm } from "./forms.js";
import * as player from "./player.js";
import * as range from "./range.js";
import { save } from "./saving.js";
import { canEdit, on, state } from "./state.js";
import { target } from "./target.js";

/** The labels of the episodes shown so far, which the form suggests. */
const seen = new Set();
let lastName = null;

const usualName = () => lastName ?? state.store.labels[0] ?? "subtask";

/** Return the names that the shown episode has labels under, and one to add the first to. */
export function laneNames() {
  const names = state.episode.segments.map(([name]) => name);
  return canEdit() ? [...new Set([...names, usualName()])] : names;
}

/** Return the label at the playhead, or else the steps from the last label up to it, as [start, stop, label]. */
function atPlayhead(name) {
  const step = Math.min(player.step, state.episode.length - 1);
  const before = new Map(state.episode.segments).get(name)?.findLast(([start]) => start <= step);
  return before?.[1] > step ? before : [before?.[1] ?? 0, step + 1, ""];
}

/** Marked episodes get the label on the same steps, or to their own end if the range goes to the shown one's. */
export function labelRange(name = usualName(), { isDragged = false } = {}) {
  const { name: episodes, body } = target();
  const [start, stop, text] = isDragged || range.isSet() ? [range.start, range.stop, ""] : atPlayhead(name);
  const steps = { start, stop: stop < state.episode.length ? stop : null };
  const where = `${steps.stop === null ? `steps ${start} to the end` : stepsNamed(start, stop)} of ${episodes}`;
  range.set(start, stop);
  offer($("label-texts"), [...seen]);
  offer($("label-names"), state.store.labels);
  [$("label-name").value, $("label-text").value] = [name, text];
  openForm($("label"), `Label ${where}`, async () => {
    const [typedName, label] = [$("label-name").value.trim(), $("label-text").value.trim() || null];
    const words = label ? `Labelled ${where}: ${label}` : `Removed the label from ${where}`;
    const error = await save("annotate", { ...body, ...steps, name: typedName, label }, { words });
    if (!error) lastName = typedName;
    return error;
  });
  $("label-text").select();
}

$("label").onclose = () => $("label").open || range.reset();
on("episode", () => {
  for (const [, segments] of state.episode?.segments ?? []) for (const [, , label] of segments) seen.add(label);
});
