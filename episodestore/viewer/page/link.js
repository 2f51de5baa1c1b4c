// The address, which is a link to what the page shows. The browser keeps the last one for each store.

import { $, copy } from "./dom.js";
import { forGood } from "./kept.js";
import { go, reloadList, settle } from "./navigate.js";
import { notify } from "./notices.js";
import * as player from "./player.js";
import { canEdit, change, on, state } from "./state.js";
import * as windowPanel from "./window.js";

const DEFAULTS = { view: "player", filter: "", sort: "id", verdict: "success", at: null };
const VIEWS = ["player", "grid", "overview"];
const PAUSE_MS = 350; // Browsers limit how often the address may change, and playing would pass that limit.

let isFollowed = false;
let pause = null;

const keptName = (identity) => `place in ${identity}`;

function fragment() {
  const chosen = Object.keys(DEFAULTS).filter((name) => state[name] !== DEFAULTS[name]);
  return String(
    new URLSearchParams({
      ...(state.episode && { episode: state.episode.id, step: player.step }),
      ...windowPanel.query(),
      ...Object.fromEntries(chosen.map((name) => [name, state[name]])),
      ...(state.reviewing && { review: "on" }),
    }),
  );
}

export async function copyLink() {
  if (await copy(`${location.origin}${location.pathname}#${fragment()}`)) notify("Copied the link. It has no token.");
}

/** A version that was compacted away gives way to the current one. */
async function loadList() {
  await reloadList().catch((error) => {
    if (state.at === null || ![400, 404].includes(error.status)) throw error;
    notify(error.message, { failed: true });
    state.at = null;
    return reloadList();
  });
}

/** Go to what the address names, or without that to where this store was left. */
export async function followLink(identity, hash = location.hash) {
  const isLink = hash.length > 1;
  const given = new URLSearchParams(isLink ? hash.slice(1) : (forGood.get(keptName(identity)) ?? ""));
  const whole = (name) => (/^\d{1,15}$/.test(given.get(name)) ? Number(given.get(name)) : undefined);
  isFollowed = false;
  if (!isLink) given.delete("at");
  for (const [name, usual] of Object.entries(DEFAULTS)) state[name] = given.get(name) ?? usual;
  if (!VIEWS.includes(state.view)) state.view = DEFAULTS.view;
  $("filter").value = state.filter;
  windowPanel.set(given.get("window"), given.get("pad"));
  await loadList();
  if (whole("episode") !== undefined) await go(whole("episode"), whole("step"));
  if (whole("episode") === undefined || (!isLink && state.place === null)) await settle();
  isFollowed = true;
  change({ reviewing: given.has("review") && canEdit(), playing: state.view === "grid" });
}

function remember() {
  if (isFollowed) forGood.set(keptName(state.store.identity), fragment());
}

on("step place mode", () => {
  pause ??= setTimeout(() => {
    pause = null;
    remember();
    if (isFollowed && !player.isMissing()) history.replaceState(null, "", `#${fragment()}`);
  }, PAUSE_MS);
});
on("place", remember);
addEventListener("pagehide", remember);
