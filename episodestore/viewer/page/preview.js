// What a fix will change, shown before it does.

import { post } from "./api.js";
import { $, el, styled } from "./dom.js";
import { counted, grouped, stepsNamed } from "./format.js";
import { openForm } from "./forms.js";
import * as range from "./range.js";
import { save } from "./saving.js";
import { state } from "./state.js";

const MOST_SHOWN = 40;

function named(ids) {
  const more = ids.length > MOST_SHOWN ? `, and ${grouped(ids.length - MOST_SHOWN)} more` : "";
  return `${counted(ids.length, "episode")}: ${ids.slice(0, MOST_SHOWN).join(", ")}${more}`;
}

function cutRow({ id, start, stop, length }) {
  const bar = styled(el("span.kept"), { from: start / length, to: stop / length });
  return [el("b", {}, String(id)), bar, el("span.dim", {}, `keeps ${stepsNamed(start, stop)} of ${grouped(length)}`)];
}

/** A line for each thing that trims cost beside steps, such as the ending, with the episodes that lose it. */
function lossLines(kept) {
  const losers = (loss) => kept.filter(({ losses }) => losses.includes(loss)).map(({ id }) => id);
  const distinct = new Set(kept.flatMap(({ losses }) => losses));
  return [...distinct].map((loss) => `Loses ${loss.replaceAll("`", "")} in ${named(losers(loss))}`);
}

export async function preview(fixes, title) {
  const { deleted, kept, relabelled, fields, steps } = await post("preview", { fixes });
  const [{ action, ids }] = fixes;
  const losing = new Set(kept.filter(({ losses }) => losses.length).map(({ id }) => id));
  const others = relabelled.filter((id) => !losing.has(id));
  const effects = [
    deleted.length && `Deletes ${named(deleted)}`,
    kept.length && `Trims ${counted(kept.length, "episode")}`,
    ...lossLines(kept),
    others.length && `Relabels ${named(others)}`,
    fields.length &&
      (action === "scale"
        ? `Scales ${fields.join(", ")} in ${named(ids)}`
        : `Drops ${fields.join(", ")} from the store`),
    steps && `Removes ${counted(steps, "step")} in all`,
  ];
  $("effects").replaceChildren(...effects.filter(Boolean).map((text) => el("li", {}, text)));
  $("cuts").replaceChildren(...kept.slice(0, MOST_SHOWN).flatMap(cutRow));
  const shown = kept.find(({ id }) => id === state.episode?.id);
  if (shown) range.set(shown.start, shown.stop);
  openForm($("preview"), title, () => save("apply", { fixes }, { words: fixes.length === 1 ? title : undefined }));
}

$("preview").onclose = () => $("preview").open || range.reset();
