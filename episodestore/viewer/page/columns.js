// The table's columns: which there are, and how each draws its cell.

import { pictureAddress } from "./api.js";
import { $, el, styled } from "./dom.js";
import { clamp, ending, grouped, verdict } from "./format.js";
import { canEdit, state } from "./state.js";

const MOST_ATTRS = 3;
// In pixels: the box, the steps and the ending; a finding's sign; and the room that a task and an attribute should have.
const [FIXED_WIDTH, BADGE_WIDTH, TASK_WIDTH, ATTR_WIDTH] = [140, 17, 100, 64];
const COVER_DELAY_MS = 80; // Rows that are only scrolled past cost the server no frame.

const cell = (classes, title, ...children) => el(`span${classes}`, { role: "cell", title }, ...children);

function idCell({ id, digest, findings }) {
  const picture = state.store.cover && el("img", { alt: "", onerror: () => (picture.style.opacity = 0) });
  const load = () => picture.isConnected && (picture.src = pictureAddress("cover", { id, digest }));
  if (picture) setTimeout(load, COVER_DELAY_MS);
  return cell(".id", "", picture, String(id), badge(findings));
}

/** Show the gravest of an episode's findings, which come as pairs of a level and a title. */
export function badge(findings) {
  const title = findings.map(([, text]) => text).join("\n");
  return findings.length > 0 && el(`i.level.${findings[0][0]}`, { title, role: "img", ariaLabel: title });
}

function attrColumn(name) {
  const draw = ({ attrs }) => {
    const text = new Map(attrs).get(name);
    return name === state.verdict ? cell("", text ?? "not set", verdict(text)) : cell(".dim", text ?? "", text);
  };
  return { key: `attrs.${name}`, name, width: name === state.verdict ? "60px" : "minmax(56px, 0.9fr)", draw };
}

function scoreColumn(name) {
  const draw = ({ scores }) => cell(scores[name]?.suspect ? ".score.suspect" : ".score", "", scores[name]?.text ?? "–");
  return { key: `scores.${name}`, name, width: `minmax(44px, ${name.length * 7 + 16}px)`, draw };
}

/** Return the name of the score that the table is sorted by, if it is. */
export const sortedScore = () => state.sort.match(/^-?scores\.(.*)/)?.[1];

export function columns() {
  const { columns: attrs, cover, tasks, longest, last_id: lastId } = state.store;
  const judging = canEdit() || attrs.includes(state.verdict) ? [state.verdict] : [];
  const score = sortedScore();
  const idWidth = (cover ? 38 : 0) + Math.max(2, `${lastId}`.length) * 9 + BADGE_WIDTH;
  const room = $("list").clientWidth - FIXED_WIDTH - idWidth - (tasks.some(Boolean) ? TASK_WIDTH : 0);
  return [
    { key: "id", name: "id", width: `${idWidth}px`, draw: idCell },
    tasks.some(Boolean) && {
      key: "task",
      name: "task",
      width: "minmax(48px, 3fr)",
      draw: ({ task }) => cell(".task", task, task),
    },
    {
      key: "length",
      name: "steps",
      width: `minmax(${Math.max(44, grouped(longest).length * 8)}px, 0.4fr)`,
      draw: ({ length }) => styled(cell(".length", "", grouped(length)), { length }),
    },
    score
      ? scoreColumn(score)
      : {
          key: "ending",
          name: "end",
          width: "minmax(26px, 0.2fr)",
          draw: (row) => cell(".end", "", ending(row.ending)),
        },
    ...[...new Set([...judging, ...attrs])]
      .slice(0, clamp(Math.floor(room / ATTR_WIDTH), 1, MOST_ATTRS))
      .map(attrColumn),
  ].filter(Boolean);
}
