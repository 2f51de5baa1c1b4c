// Dialogs that end in an edit. One stays open until its edit is saved, so that nothing typed is lost.

import { change } from "./state.js";
import { act } from "./turns.js";

/** Open a dialog. `submit` makes the edit, and returns the error if that was not saved. */
export function openForm(dialog, title, submit) {
  const problem = dialog.querySelector(".error");
  let isSaving = false;
  dialog.querySelector("h2").textContent = title;
  problem.textContent = "";
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    if (isSaving) return;
    isSaving = true;
    problem.textContent = "";
    const error = await act(async () => (await submit()) ?? null);
    isSaving = false;
    if (error === null || error?.status === 409)
      dialog.close(); // The form was filled in for what is no longer so.
    else problem.textContent = error?.message ?? "The viewer is not answering.";
  };
  change({ playing: false });
  dialog.showModal();
}

for (const button of document.querySelectorAll("[data-cancel]"))
  button.onclick = () => button.closest("dialog").close();
