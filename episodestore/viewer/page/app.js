// Starts the page, and follows the store. `state.js` holds what is shown, and `commands.js` lists what can be done.

import { ask } from "./api.js";
import "./history.js";
import "./keys.js";
import { followLink } from "./link.js";
import { askForToken, takeToken } from "./login.js";
import { refresh, showVersion } from "./navigate.js";
import { inTrouble, notify, report, trouble } from "./notices.js";
import "./overview.js";
import { state } from "./state.js";
import "./timeline.js";
import "./title.js";
import { inTurn, isOverdue, watched } from "./turns.js";

const POLL_MS = 1000;

let hasStarted = false;

async function start(identity) {
  await followLink(identity);
  hasStarted = true;
}

async function follow() {
  await watched(takeToken);
  const { stamp, checkup, identity } = await watched(() => ask("store"));
  askForToken(false);
  const hadTrouble = inTrouble(); // What failed meanwhile is asked for again.
  if (!isOverdue()) trouble("");
  if (!hasStarted) await inTurn(() => start(identity));
  else if (hadTrouble || stamp !== state.store.stamp || checkup !== state.store.checkup) await inTurn(refresh);
}

async function failed(error) {
  askForToken(error.status === 401);
  if (error.status !== 404 || state.at === null) return trouble(error.message);
  notify(error.message, { failed: true }); // The version on the screen was compacted away.
  await inTurn(() => showVersion(null));
}

async function poll() {
  if (!document.hidden || !hasStarted) await follow().catch(failed);
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  const { hash } = location; // The page may write its own address before the turn comes.
  if (hasStarted) inTurn(() => followLink(state.store.identity, hash));
});
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  report(event.reason);
});
poll();
