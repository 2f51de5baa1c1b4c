// The timeline: the playhead, the range's handles, where the findings lie, and a lane for each name of labels.

import { $, el, redrawFor, styled } from "./dom.js";
import { clamp, colourOf, stepsNamed } from "./format.js";
import { labelRange, laneNames } from "./labels.js";
import * as player from "./player.js";
import * as range from "./range.js";
import { canEdit, on, state } from "./state.js";
import { act } from "./turns.js";

const LEAST_DRAG_PX = 4;

/** Return the step under the pointer. Each has an equal share of the track. */
function stepAt({ clientX }) {
  const { left, width } = $("track").getBoundingClientRect();
  const { length } = state.episode;
  return clamp(Math.floor(((clientX - left) / width) * length), 0, length - 1);
}

const stretch = (selector, start, stop, title, text) =>
  styled(el(selector, { title }, text), { from: start, to: stop });

/** Follow the pointer until it is let go. */
function drag(element, event, moved, ended) {
  element.setPointerCapture(event.pointerId);
  element.onpointermove = moved;
  element.onpointerup = ended;
  element.onlostpointercapture = () => (element.onpointermove = element.onpointerup = null);
}

/** The player shows the step at the handle, so that one sees where the cut falls. */
function moveHandle(handle, edge) {
  if (handle === $("start")) range.set(Math.min(edge, range.stop - 1), range.stop);
  else range.set(range.start, edge);
  player.seek(handle === $("start") ? range.start : range.stop - 1);
}

for (const handle of [$("start"), $("stop")]) {
  handle.onpointerdown = (event) => {
    event.preventDefault(); // It would take the focus, and with that the arrow keys.
    const edge = range[handle.id];
    const stepsPerPixel = state.episode.length / $("track").clientWidth;
    drag(handle, event, ({ clientX }) =>
      moveHandle(handle, edge + Math.round((clientX - event.clientX) * stepsPerPixel)),
    );
  };
  handle.onkeydown = (event) => {
    const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!way) return;
    event.stopPropagation();
    moveHandle(handle, range[handle.id] + way * (event.shiftKey ? 10 : 1));
  };
}

/** A drag along a lane labels its steps, and a click edits the label that is there. */
$("lanes").onpointerdown = (event) => {
  const name = event.target.closest(".lane")?.dataset.name;
  if (name === undefined || event.button) return;
  const first = stepAt(event);
  player.seek(first);
  if (!canEdit()) return;
  let hasMoved = false;
  const moved = (later) => {
    hasMoved ||= Math.abs(later.clientX - event.clientX) >= LEAST_DRAG_PX;
    if (!hasMoved) return;
    range.set(Math.min(first, stepAt(later)), Math.max(first, stepAt(later)) + 1);
    player.seek(stepAt(later));
  };
  const ended = () => {
    if (!hasMoved) range.reset();
    if (hasMoved || event.target.matches(".segment")) act(() => labelRange(name, { isDragged: hasMoved }));
  };
  drag($("lanes"), event, moved, ended);
};

function lane(name, segments) {
  const piece = ([start, stop, label]) =>
    styled(stretch("span.segment", start, stop, `${name}: ${label}, ${stepsNamed(start, stop)}`, label), {
      colour: colourOf(label),
    });
  const hint = !segments.length && el("span.dim", {}, `Drag here to label: ${name}`);
  const element = el("div.lane", {}, hint, ...segments.map(piece));
  element.dataset.name = name;
  return element;
}

function draw() {
  $("transport").hidden = !state.episode;
  if (!state.episode) return;
  const { length, findings } = state.episode;
  const segments = new Map(state.episode.segments);
  const lanes = laneNames().map((name) => [name, segments.get(name) ?? []]);
  redrawFor($("lanes"), lanes, () => lanes.map((entry) => lane(...entry)));
  const spots = ({ ranges, level, message }) =>
    ranges.map(([first, last]) => stretch(`i.spot.${level}`, Math.min(first, length), last + 1, message));
  redrawFor($("spots"), [findings, length], () => findings.flatMap(spots).reverse());
  $("scrubber").max = player.lastStep();
  styled($("timeline"), { length, last: player.lastStep(), start: range.start, stop: range.stop });
  $("timeline").classList.toggle("ranged", range.isSet());
  for (const [handle, step] of [
    [$("start"), range.start],
    [$("stop"), range.stop - 1],
  ]) {
    Object.assign(handle, { ariaValueMin: 0, ariaValueMax: length - 1, ariaValueNow: step });
  }
}

$("scrubber").oninput = () => player.seek($("scrubber").valueAsNumber);
on("episode mode", draw);
on("step", () => {
  $("scrubber").value = player.step;
  styled($("timeline"), { step: player.step });
});
