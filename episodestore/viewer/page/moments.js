// Steps, fetched and decoded. A step's frames, values and window come in one answer and are shown together.

import { ask } from "./api.js";
import { el } from "./dom.js";
import * as windowPanel from "./window.js";

const MOST_KEPT = 12;

const kept = new Map();

async function fetchMoment(query) {
  const moment = await ask("step", query);
  const decode = async (field) => {
    const image = el("img", { src: field.picture });
    field.image = await image.decode().then(
      () => image,
      () => null,
    );
  };
  await Promise.all(moment.fields.filter((field) => field.picture).map(decode));
  return moment;
}

export function momentAt(id, step) {
  const query = { id, step, ...windowPanel.query() };
  const key = JSON.stringify(query);
  if (!kept.has(key)) {
    const moment = fetchMoment(query);
    moment.catch(() => kept.delete(key));
    kept.set(key, moment);
    if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  }
  return kept.get(key);
}

export function forgetMoments() {
  kept.clear();
}
