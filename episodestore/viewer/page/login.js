// Taking the token from the printed address, or asking for it.

import { signIn, upon } from "./api.js";
import { $ } from "./dom.js";

/** The token leaves the address bar, so that a link or a screenshot does not give it away. */
export async function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  await signIn(token).catch(upon(401));
  history.replaceState(null, "", location.pathname + location.hash);
}

export function askForToken(isNeeded) {
  if (isNeeded && !$("login").open) $("login").showModal();
  if (!isNeeded) $("login").close();
}

$("login").onsubmit = async (event) => {
  event.preventDefault();
  const typed = $("token").value.trim();
  const problem = $("login").querySelector(".error");
  try {
    await signIn(new URLSearchParams(typed.match(/\?(token=[^#\s]*)/)?.[1]).get("token") ?? typed);
    problem.textContent = $("token").value = "";
  } catch (error) {
    problem.textContent = error.status === 401 ? "That is not the token of the viewer that runs now." : error.message;
  }
};
