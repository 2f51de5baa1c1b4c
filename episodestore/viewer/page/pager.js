// Buttons that turn the pages of a field's dimensions.

import { el } from "./dom.js";
import { grouped } from "./format.js";

/** Of `size` dimensions, the first `reach` can be shown. A button at its end is not `disabled`, which drops the focus. */
export function pager({ first, page, size, reach = size }, turn) {
  const button = (text, name, to) => {
    const ariaDisabled = to < 0 || to >= reach;
    return el("button", { onclick: () => ariaDisabled || turn(to), name, ariaLabel: name, ariaDisabled }, text);
  };
  return [
    button("‹", "Previous dimensions", first - page),
    `${first}–${Math.min(first + page, reach) - 1} of ${grouped(size)}`,
    button("›", "Next dimensions", first + page),
  ];
}
