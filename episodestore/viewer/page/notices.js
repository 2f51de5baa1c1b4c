// Telling the user: a banner while the server is in trouble, and a notice of what an action did.

import { $, el } from "./dom.js";
import { capital } from "./format.js";

const NOTICE_MS = 6000;

let fading = null;

export const inTrouble = () => $("trouble").textContent !== "";

export function trouble(message) {
  $("trouble").textContent = capital(message);
}

/** Show a notice, with any buttons. That of a failure stays until it is closed, or another comes. */
export function notify(message, { failed = false, buttons = [] } = {}) {
  const notice = $("notice");
  const close = () => (notice.hidden = true);
  const closer = failed && el("button", { onclick: close, ariaLabel: "Close" }, "×");
  notice.replaceChildren(el("span", {}, capital(message)), ...buttons, closer || "");
  Object.assign(notice, { hidden: false, className: failed ? "failed" : "", role: failed ? "alert" : "status" });
  clearTimeout(fading);
  if (!failed) fading = setTimeout(close, NOTICE_MS);
}

export function report(error) {
  if (error.status === 0 || error.status === 401) trouble(error.message);
  else notify(error.message, { failed: true });
  if (error.status === undefined) console.error(error);
}
