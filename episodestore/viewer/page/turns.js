// Work in order. Whatever changes which episodes are on the screen takes a turn, so a quick key finds the page as the
// key before it has left it.

import { notify, report, trouble } from "./notices.js";
import { state } from "./state.js";

const PATIENCE_MS = 5000;

let queue = Promise.resolve();
let waiting = 0;
let overdue = 0;
/** The user's actions that have not begun. */
const pending = new Set();

export const isBusy = () => waiting > 0;
export const isOverdue = () => overdue > 0;

/** Drop the actions that wait: they were meant for a screen that never came. */
export function dropActions() {
  if (pending.size) notify("Not saved, and not done: the keys that were pressed meanwhile.", { failed: true });
  pending.clear();
}

/** Wait for some work, and say so if the server seems to hang. */
export async function watched(work) {
  let isLate = false;
  const timer = setTimeout(() => {
    isLate = true;
    overdue++;
    dropActions();
    trouble(`${state.saving ? "The edit is not saved yet. " : ""}The viewer is not answering. Still waiting…`);
  }, PATIENCE_MS);
  try {
    return await work();
  } finally {
    clearTimeout(timer);
    if (isLate) overdue--;
  }
}

/** Run some work after all that came before it. Its errors are reported, not thrown. */
export function inTurn(work) {
  const failed = (error) => {
    dropActions();
    report(error);
  };
  waiting++;
  queue = queue.then(() => watched(work).catch(failed)).finally(() => waiting--);
  return queue;
}

/** Run a user's action in turn, unless one before it fails or hangs. */
export async function act(action) {
  if (isOverdue() && isBusy()) return notify("Not saved, and not done: the viewer is not answering.", { failed: true });
  const ticket = {};
  pending.add(ticket);
  return inTurn(() => (pending.delete(ticket) ? action() : undefined));
}

// Edits that wait for their turn would go with the page, so the browser asks first.
addEventListener("beforeunload", (event) => pending.size && event.preventDefault());

/** Wrap async work so that one call runs at a time, and those made meanwhile become one more run. */
export function coalesced(work) {
  let running = null;
  let again = false;
  const run = async () => {
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = null;
    }
  };
  return () => {
    again = true;
    return (running ??= run());
  };
}
