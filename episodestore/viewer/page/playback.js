// Playing. The clock decides the step, so slow decoding drops frames and keeps the pace.

import { $ } from "./dom.js";
import { clamp } from "./format.js";
import { forGood } from "./kept.js";
import { momentAt } from "./moments.js";
import * as player from "./player.js";
import { change, on, state } from "./state.js";

export const DEFAULT_FPS = 20;
const AHEAD = 3; // Steps asked for early, which hides a slow link's delay.
const LONGEST_TICK_MS = 500;

let isRunning = false;

/** Yield, for each frame that the browser draws, the seconds of the recording that have passed since the last. */
export async function* ticks() {
  for (let before = performance.now(); ;) {
    await new Promise(requestAnimationFrame);
    const now = performance.now();
    yield (Math.min(now - before, LONGEST_TICK_MS) / 1000) * $("speed").value;
    before = now;
  }
}

export function toggle() {
  if (!state.playing && state.view === "player" && player.step >= player.lastStep()) player.goTo(0);
  change({ playing: !state.playing });
}

export function changeSpeed(notches) {
  $("speed").selectedIndex = clamp($("speed").selectedIndex + notches, 0, $("speed").length - 1);
  $("speed").onchange();
}

/** Return how many steps are due within some seconds of this one, and the seconds that those take. */
function stepsWithin(seconds) {
  const { axis, step } = player;
  const fps = state.episode.fps ?? DEFAULT_FPS;
  if (!axis.timed) return [Math.floor(seconds * fps), Math.floor(seconds * fps) / fps];
  const due = axis.stepBy(axis.later(step, seconds));
  return [due - step, axis.place(due) - axis.place(step)];
}

const shouldRun = () => state.playing && state.view === "player";

async function run() {
  let owed = 0;
  for await (const seconds of ticks()) {
    if (!shouldRun() || !state.episode || player.step >= player.lastStep()) return;
    owed += seconds;
    const [stride, taken] = stepsWithin(owed);
    if (stride < 1) continue;
    owed -= taken;
    const shown = player.goTo(player.step + stride);
    const ahead = stride === 1 ? Math.min(AHEAD, player.lastStep() - player.step) : 0;
    for (let n = 1; n <= ahead; n++) momentAt(state.episode.id, player.step + n);
    await shown;
  }
}

on("mode", async () => {
  $("play").ariaLabel = state.playing ? "Pause" : "Play";
  if (isRunning || !shouldRun()) return;
  isRunning = true;
  try {
    await run();
  } finally {
    isRunning = false;
    if (shouldRun()) change({ playing: false });
  }
});

$("speed").value = forGood.get("speed") ?? 1;
$("speed").onchange = () => forGood.set("speed", $("speed").value);
