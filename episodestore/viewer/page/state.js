// What the page shows, and the events by which its modules hear of a change.

export const state = {
  /** The server's account of the store. */
  store: null,
  /** The version or the tag that was chosen in the history, or null for the current one. */
  at: null,
  filter: "",
  sort: "id",
  /** The episode on the screen, or null. It changes only together with what is drawn. */
  episode: null,
  /** The number of that episode's row, or null if it has none. */
  place: null,
  /** "player", "grid" or "overview". */
  view: "player",
  /** "history", "findings" or null. */
  drawer: null,
  playing: false,
  reviewing: false,
  /** The attribute that judges an episode. */
  verdict: "success",
  /** Whether edits act on the marked episodes, while there are any, and not on the one shown. */
  onMarked: false,
  saving: false,
};

export const order = () => ({ filter: state.filter, sort: state.sort });
export const canEdit = () => state.store?.read_only === null && state.at === null;

const listeners = [];

/**
 * Listen to some of these events:
 *   store    the store has changed, or the page has gone to another version
 *   list     the table has been loaded anew, for that or for another filter or order
 *   episode  another episode is shown, or it has changed
 *   place    its row is known
 *   step     another step is shown
 *   marks    the marks have changed
 *   drawer   another drawer has opened
 *   mode     something else in `state` has, or the range, or what can be undone
 */
export function on(events, listener) {
  for (const event of events.split(" ")) listeners.push({ event, listener });
}

/** Tell the listeners. What they ask the server is not waited for. */
export function emit(name) {
  for (const { event, listener } of listeners) if (event === name) listener();
}

export function change(values) {
  Object.assign(state, values);
  emit("mode");
}
