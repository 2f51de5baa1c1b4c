// Requests to the server. A refusal becomes an Error with its message and `status`; with no answer, the status is 0.

import { forGood } from "./kept.js";
import { state } from "./state.js";

const SILENT = "The viewer is not answering. Is `episodestore view` still running?";

const token = () => forGood.get("token") ?? "";

function path(question, query) {
  const version = state.at === null ? {} : { at: state.at };
  return `api/${question}?${new URLSearchParams({ ...version, ...query })}`;
}

async function request(url, options = {}, key = token()) {
  let response, answer;
  try {
    response = await fetch(url, { ...options, headers: { Authorization: `Bearer ${encodeURIComponent(key)}` } });
    answer = await response.json();
  } catch {
    throw Object.assign(new Error(SILENT), { status: 0 });
  }
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

export const ask = (question, query) => request(path(question, query));
export const post = (edit, body) => request(`api/${edit}`, { method: "POST", body: JSON.stringify(body) });
export const pictureAddress = (question, query) => path(question, { ...query, token: token() });

/** Return a handler for `catch` that gives `value` for refusals of one status, and lets other errors pass. */
export const upon = (status, value) => (error) => {
  if (error.status !== status) throw error;
  return value;
};

/** Keep the token, given that or the ticket that `--open` passes. */
export async function signIn(key) {
  forGood.set("token", (await request("api/login", { method: "POST" }, key)).token);
}
