// Sending an edit, saying what came of it, and taking it back.

import { post } from "./api.js";
import { el } from "./dom.js";
import { forTab } from "./kept.js";
import { refresh, reloadList, settle } from "./navigate.js";
import { notify } from "./notices.js";
import { change, emit, state } from "./state.js";
import { act, dropActions } from "./turns.js";

/** This tab's edits, and those that it has undone. Each has its `words`, and any request that goes `back` from it. */
const stack = (name) => (state.store && forTab.get(`${name} in ${state.store.identity}`)) || [];

function setStacks(stacks) {
  for (const [name, entries] of Object.entries(stacks)) forTab.set(`${name} in ${state.store.identity}`, entries);
  emit("mode");
}

export const canUndo = () => stack("done").length > 0;
export const canRedo = () => stack("undone").length > 0;

/** Post an edit. Return the server's answer, or one with the `error`, which has been shown. */
async function send([name, body]) {
  change({ saving: true });
  try {
    return await post(name, { ...body, store: state.store.identity });
  } catch (error) {
    const outlook = error.status === 409 ? ". The page now shows how it is." : "";
    error.message = `Not saved: ${error.message.replace(/^The/, "the")}${outlook}`;
    dropActions();
    notify(error.message, { failed: true });
    return { error };
  } finally {
    change({ saving: false });
  }
}

const button = (text, action) => el("button", { onclick: () => act(action) }, text);

/**
 * Make an edit and show its result; then go to the episode `next`, if that is given. `words` say what it did.
 * `back` is the request that takes it back, if it makes no version. Return the error, if it was not saved.
 */
export async function save(name, body, { words, next, back } = {}) {
  const shown = state.episode?.id;
  const { error, version, summary } = await send([name, body]);
  if (error?.status === 409) await refresh();
  if (error) return error;
  // A verdict that a take had already makes no version. If it leads on, Undo must return, not take back an older edit.
  if (version || back || next !== undefined) {
    const entry = { words: words ?? summary, back: version ? ["undo", { version }] : back, shown };
    setStacks({ done: [...stack("done"), entry], undone: [] });
    notify(entry.words, { buttons: [button("Undo", undo)] });
  } else {
    notify("That was so already.");
  }
  await reloadList();
  await settle(next ?? shown);
  return null;
}

/** Take back the newest entry of one stack, put it on the other, and return to the episode that was shown then. */
async function reverse(from, to, tell) {
  const entry = stack(from).at(-1);
  if (!entry) return;
  if (state.at !== null) return notify("First go back to the current version, where the change would be.");
  const { error, version } = entry.back ? await send(entry.back) : {};
  const isHopeless = error?.status === 400 || error?.status === 404;
  if (!error || isHopeless) setStacks({ [from]: stack(from).slice(0, -1) });
  if (error) return;
  if (version) setStacks({ [to]: [...stack(to), { ...entry, back: ["undo", { version }] }] });
  if (entry.back) tell(entry.words, Boolean(version));
  else notify(`Back at episode ${entry.shown}, which had that verdict before.`);
  await reloadList();
  await settle(entry.shown);
}

export const undo = () =>
  reverse("done", "undone", (words, again) =>
    notify(`Undone: ${words}`, { buttons: again ? [button("Redo", redo)] : [] }),
  );
export const redo = () => reverse("undone", "done", (words) => notify(words, { buttons: [button("Undo", undo)] }));
