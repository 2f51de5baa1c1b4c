// What the browser keeps for the page. Where its storage is off or full, that lasts until the page is reloaded.

function keptIn(area) {
  const unsaved = new Map();
  return {
    get(name) {
      try {
        return unsaved.get(name) ?? JSON.parse(window[area].getItem(name));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        window[area].setItem(name, JSON.stringify(value));
        unsaved.delete(name);
      } catch {
        unsaved.set(name, value);
      }
    },
  };
}

export const forGood = keptIn("localStorage");
export const forTab = keptIn("sessionStorage");
