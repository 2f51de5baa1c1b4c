// The range of the shown episode's steps that Trim keeps and Label labels. It is all of them until a handle moves.

import { clamp } from "./format.js";
import { emit, on, state } from "./state.js";

export let start = 0;
export let stop = 0;
let madeFor = null;

export const isSet = () => Boolean(state.episode) && stop - start < state.episode.length;

export function set(from, until) {
  const { length } = state.episode;
  start = clamp(from, 0, length - 1);
  stop = clamp(until, start + 1, length);
  emit("mode");
}

export const reset = () => state.episode && set(0, Infinity);

// It means nothing for other steps.
on("episode", () => {
  const steps = `${state.episode?.id} ${state.episode?.digest}`;
  if (steps !== madeFor) reset();
  madeFor = steps;
});
