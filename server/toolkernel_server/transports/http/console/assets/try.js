// Sends the Try form without leaving the page, and brings it back as it was after Back or a reload.
//
// The server answers with the form again until its input is fit to run. A browser's own memory cannot
// restore the fields that were added that way, so the form's markup is kept along with its text.

import { load, NO_ANSWER, problemOf } from "./requests.js";

const form = document.getElementById("try-tool");
const entriesOf = (submitter) => new URLSearchParams(new FormData(form, submitter));

// Two entries of the history can have one address, and each has its own draft.
const key = history.state?.tryDraft ?? `try ${Math.random()}`;
history.replaceState({ ...history.state, tryDraft: key }, "");

function save() {
  const copy = form.cloneNode(true);
  // A box that was resized has a style, which the content security policy refuses in markup.
  for (const each of copy.querySelectorAll("[style]")) each.removeAttribute("style");
  try {
    sessionStorage.removeItem(key);
    sessionStorage.setItem(key, JSON.stringify({ markup: copy.innerHTML, entries: [...entriesOf()] }));
  } catch {
    // The storage is full or switched off, so the draft is kept only on this page.
  }
}

function restore() {
  try {
    const { markup, entries } = JSON.parse(sessionStorage.getItem(key));
    form.innerHTML = markup;
    for (const [name, value] of entries) form.elements.namedItem(name).value = value;
  } catch {
    // There is no draft.
  }
}

async function send(body, wasOvertaken = false) {
  const typed = `${entriesOf()}`;
  const { response, page } = await load(form.action, { method: "POST", body });
  if (response.redirected) return location.assign(response.url);
  const next = page.getElementById("try-tool");
  if (!next) return report(problemOf({ response, page }));
  if (typed === `${entriesOf()}`) return show(next, wasOvertaken);
  // The answer lacks what was typed while it was on its way. Asking again must not run that.
  const again = entriesOf();
  const button = ["add", "remove", "show"].find((name) => body.has(name));
  again.set(button ?? "show", body.get(button) ?? "faults");
  return send(again, true);
}

function report(problem) {
  form.querySelector("[role=alert]").textContent = problem;
}

function show(next, isBeingTypedIn) {
  const { activeElement: active } = document;
  const wasElsewhere = active !== document.body && !form.contains(active);
  const target = next.querySelector("[autofocus]");
  target?.removeAttribute("autofocus");
  form.replaceChildren(...next.childNodes);
  save();
  const twin = isBeingTypedIn && active.matches("textarea, input") && form.elements.namedItem(active.name);
  if (twin) {
    twin.focus();
    twin.setSelectionRange(active.selectionStart, active.selectionEnd);
  } else if (!wasElsewhere) (target?.querySelector("label > [name]") ?? target)?.focus();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  report("");
  await send(entriesOf(event.submitter)).catch(() => report(NO_ANSWER));
  form.ariaBusy = null;
});
// By the second click of a double click, another button may have moved under the pointer.
form.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
form.addEventListener("input", save);
restore();
