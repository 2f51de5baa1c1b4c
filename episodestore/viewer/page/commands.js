// Every action of the page, once: its keys, its line in the help, when it can be taken, and what it does.

import { mark, markAll } from "./choosing.js";
import { $ } from "./dom.js";
import { canSplit, judge, remove, split, trim } from "./edits.js";
import { PAGE } from "./grid.js";
import { showView, toggleDrawer } from "./header.js";
import { labelRange } from "./labels.js";
import { copyLink } from "./link.js";
import * as marks from "./marks.js";
import { move, showVersion } from "./navigate.js";
import * as playback from "./playback.js";
import * as player from "./player.js";
import { preview } from "./preview.js";
import * as range from "./range.js";
import { relabel } from "./relabel.js";
import * as review from "./review.js";
import { canRedo, canUndo, redo, undo } from "./saving.js";
import { change, state } from "./state.js";
import { hasTarget, isOnMarked, seesEpisode } from "./target.js";
import * as windowPanel from "./window.js";

const inPlayer = () => state.view === "player" && state.episode !== null;
const firstFixable = () => state.episode?.findings.find((finding) => finding.fix);

/** In the grid, the side arrows go from tile to tile. */
const sideways = (steps) => () => (state.view === "grid" ? move(Math.sign(steps)) : player.seek(player.step + steps));
const view = (name, keys, help) => ({ keys, help, pressed: () => state.view === name, run: () => showView(name) });
const drawer = (name, keys, help) => ({
  keys,
  help,
  pressed: () => state.drawer === name,
  run: () => toggleDrawer(name),
});

function back() {
  if (state.drawer) toggleDrawer(state.drawer);
  else if (range.isSet()) range.reset();
  else marks.clear();
}

function toggleWindow() {
  windowPanel.toggle();
  player.show();
}

/**
 * By group and name. An action waits for its turn, unless it is `instant`; `when` is asked then, and `otherwise` says
 * why not. One that `repeats` may be held down. One that `asks` opens a form. Those that `edit` need a page that can.
 */
export const GROUPS = {
  Play: {
    play: { keys: ["Space"], help: "Play or pause", when: seesEpisode, run: playback.toggle },
    left: { keys: ["ArrowLeft"], help: "One step back", repeats: true, when: seesEpisode, run: sideways(-1) },
    right: { keys: ["ArrowRight"], help: "One step on", repeats: true, when: seesEpisode, run: sideways(1) },
    "far-left": {
      keys: ["Shift+ArrowLeft"],
      help: "Ten steps back",
      repeats: true,
      when: inPlayer,
      run: sideways(-10),
    },
    "far-right": { keys: ["Shift+ArrowRight"], help: "Ten steps on", repeats: true, when: inPlayer, run: sideways(10) },
    first: { keys: ["Home"], help: "First step", when: inPlayer, run: () => player.seek(0) },
    last: { keys: ["End"], help: "Last step", when: inPlayer, run: () => player.seek(Infinity) },
    slower: { keys: ["["], help: "Slower", run: () => playback.changeSpeed(-1) },
    faster: { keys: ["]"], help: "Faster", run: () => playback.changeSpeed(1) },
    "zoom-in": { keys: ["+", "="], help: "Zoom the plots in", when: inPlayer, run: () => player.zoom(1 / 4) },
    "zoom-out": {
      keys: ["-"],
      help: "Zoom out",
      when: () => inPlayer() && player.isZoomed(),
      run: () => player.zoom(4),
    },
    window: {
      keys: ["w"],
      help: "What the model gets",
      when: inPlayer,
      pressed: windowPanel.isOpen,
      run: toggleWindow,
    },
  },
  Choose: {
    up: { keys: ["ArrowUp"], help: "Previous episode", repeats: true, run: () => move(-1) },
    down: { keys: ["ArrowDown"], help: "Next episode", repeats: true, run: () => move(1) },
    "page-up": { keys: ["PageUp"], help: "Twelve back, or the grid's page before", run: () => move(-PAGE) },
    "page-down": { keys: ["PageDown"], help: "Twelve on, or its next page", run: () => move(PAGE) },
    unjudged: { keys: ["n"], help: "Next that is not yet judged", run: review.skip },
    filter: { keys: ["/"], help: "Filter", instant: true, run: () => $("filter").focus() },
    mark: {
      keys: ["m"],
      help: "Mark the episode",
      edit: true,
      when: () => seesEpisode() && state.place !== null,
      otherwise: "Only an episode of the list can be marked.",
      pressed: () => marks.has(state.episode?.id),
      run: () => mark(state.episode.id, !marks.has(state.episode.id)),
    },
    "mark-all": { keys: ["a"], help: "Mark all that are listed, or none", edit: true, run: markAll },
    scope: {
      keys: ["Shift+m"],
      help: "Edit the marked, or the one shown",
      edit: true,
      when: () => marks.size() > 0,
      run: () => change({ onMarked: !state.onMarked }),
    },
    "on-shown": { pressed: () => !isOnMarked(), run: () => change({ onMarked: false }) },
    "on-marked": { pressed: isOnMarked, run: () => change({ onMarked: true }) },
    unmark: { run: marks.clear },
    back: { keys: ["Escape"], help: "Close the panel; clear the range, or the marks", run: back },
  },
  Edit: {
    success: { keys: ["s"], help: "Success", edit: true, when: hasTarget, run: () => judge(true) },
    failure: { keys: ["f"], help: "Failure", edit: true, when: hasTarget, run: () => judge(false) },
    relabel: {
      keys: ["e"],
      help: "Task, ending and attributes",
      edit: true,
      asks: true,
      when: hasTarget,
      run: relabel,
    },
    delete: { keys: ["d", "Delete"], help: "Delete", edit: true, when: hasTarget, run: remove },
    in: {
      keys: ["i"],
      help: "Start the range here",
      edit: true,
      when: inPlayer,
      run: () => range.set(player.step, range.stop > player.step ? range.stop : Infinity),
    },
    out: {
      keys: ["o"],
      help: "End the range here",
      edit: true,
      when: inPlayer,
      run: () => range.set(range.start <= player.step ? range.start : 0, player.step + 1),
    },
    trim: {
      keys: ["t"],
      help: "Trim to the range",
      edit: true,
      run: trim,
      when: () => inPlayer() && range.isSet(),
      otherwise: "First drag the timeline's handles, or press I and O.",
    },
    label: {
      keys: ["l"],
      help: "Label the range, or up to here",
      edit: true,
      asks: true,
      when: inPlayer,
      run: () => labelRange(),
    },
    split: {
      keys: ["x"],
      help: "Split at the playhead",
      edit: true,
      run: split,
      when: () => inPlayer() && canSplit(),
      otherwise: "First go to the step at which the second part begins.",
    },
    fix: {
      keys: ["Shift+p"],
      help: "Preview the episode's first fix",
      edit: true,
      asks: true,
      when: () => inPlayer() && Boolean(firstFixable()),
      run: () => preview([firstFixable().fix], firstFixable().remedy),
    },
    undo: {
      keys: ["z", "Ctrl+z"],
      help: "Undo",
      edit: true,
      run: undo,
      when: canUndo,
      otherwise: "This tab has made no edit to undo. History has the others.",
    },
    redo: { keys: ["Shift+z", "Ctrl+Shift+z"], help: "Redo", edit: true, when: canRedo, run: redo },
  },
  Show: {
    player: view("player", ["1", "Enter"], "Player"),
    grid: view("grid", ["2"], "Grid"),
    overview: view("overview", ["3"], "Overview"),
    review: { keys: ["r"], help: "Review", edit: true, pressed: () => state.reviewing, run: review.toggle },
    findings: drawer("findings", ["p"], "The doctor's findings"),
    history: drawer("history", ["h"], "History and tags"),
    close: { run: () => toggleDrawer(state.drawer) },
    present: {
      keys: ["Shift+h"],
      help: "Back to the current version",
      when: () => state.at !== null,
      run: () => showVersion(null),
    },
    link: { keys: ["c"], help: "Copy a link", run: copyLink },
    help: { keys: ["?"], help: "These keys", instant: true, run: () => $("keys").showModal() },
  },
};

export const COMMANDS = Object.assign({}, ...Object.values(GROUPS));
