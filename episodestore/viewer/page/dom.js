// Elements. Stored text only ever becomes a text node or a property, never markup.

export const $ = (id) => document.getElementById(id);

/** Make an element: el("span.dim", {title}, "text", child). Children that are false, null or undefined are left out. */
export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter((child) => (child ?? false) !== false));
  return element;
}

/** Set custom properties, which the style sheets read, and return the element. */
export function styled(element, values) {
  for (const [name, value] of Object.entries(values)) element.style.setProperty(`--${name}`, value);
  return element;
}

/** Give an element these children. The focus goes to the new control with the `name` of the one that had it. */
export function redraw(parent, children) {
  const wanted = children.filter(Boolean);
  if (wanted.length === parent.childNodes.length && wanted.every((child, n) => child === parent.childNodes[n])) return;
  const { name } = parent.contains(document.activeElement) ? document.activeElement : {};
  parent.replaceChildren(...wanted);
  if (name) parent.querySelector(`[name="${CSS.escape(name)}"]`)?.focus({ preventScroll: true });
}

const drawnFrom = new WeakMap();

/** Redraw unless `data` is as it was the last time. Rebuilding at each commit of a recording would lose clicks. */
export function redrawFor(parent, data, children) {
  const look = JSON.stringify(data);
  if (drawnFrom.get(parent) !== look) redraw(parent, children());
  drawnFrom.set(parent, look);
}

/** Offer these texts in a datalist or a select. */
export function offer(list, texts) {
  redrawFor(list, texts, () => texts.map((value) => el("option", { value }, value)));
}

/** Copy text, and return whether that worked. Without HTTPS or localhost there is no clipboard API. */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const area = document.body.appendChild(el("textarea", { value: text }));
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    return copied;
  }
}
