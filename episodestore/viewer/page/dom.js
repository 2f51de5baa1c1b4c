// Elements and requests. Stored text only ever becomes a text node or a property, never markup.

export const $ = (id) => document.getElementById(id);

/** Make an element: el("span.dim", {title}, "text", child). Children that are null or false are left out. */
export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

export const address = (question, query = {}) => `api/${question}?${new URLSearchParams(query)}`;

/** Ask the server. A refusal becomes an Error with its message and `status`. */
export async function ask(question, query) {
  const response = await fetch(address(question, query)).catch(() => {
    throw new Error("The viewer is not answering. Is `episodestore view` still running?");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

/** Wrap async work so that one call runs at a time, and those made meanwhile become one more run. */
export function coalesced(work) {
  let running = null;
  let again = false;
  const run = async () => {
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = null;
    }
  };
  return () => {
    again = true;
    return (running ??= run());
  };
}

/** Copy text, and say so on the button. Without HTTPS or localhost there is no clipboard API. */
export async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const area = document.body.appendChild(el("textarea", { value: text }));
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    if (!copied) return;
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1200);
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const grouped = (count) => count.toLocaleString("en-US");
export const plural = (count, noun) => noun + (count === 1 ? "" : "s");
export const dimension = (label) => (/^\d+(,\d+)*$/.test(label) ? `[${label}]` : label);
export const ending = (name) => el(`span.ending.${name}`, { title: name }, name === "none" ? "no ending" : name);

export function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
