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

export async function preview(fixes, title) {
  const { deleted, kept, relabelled, fields, steps } = await post("preview", { fixes });
  const [{ action, ids }] = fixes;
  const effects = [
    deleted.length && `Deletes ${named(deleted)}`,
    kept.length && `Trims ${counted(kept.length, "episode")}`,
    relabelled.length && `Relabels ${named(relabelled)}`,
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
