// Sends forms without leaving the page, and closes those that can no longer be sent.
//
// A form never changes what it does, and never makes way for another. Once it has been carried out or
// overtaken, it is closed: its buttons are disabled, and it says why in the room that it keeps for
// that. So each notice has a place of its own, and a second click does nothing.
//
// `data-done` is what a form says after a success, unless its pressed button or its checked choice has
// one too. If it is empty, a success leads to another page. `data-verdict` is the address that tells
// what somebody else did.

import { dropDraft, targetOf } from "./drafts.js";
import { load, NO_ANSWER, problemOf, request } from "./requests.js";
import { assignment, changeIfStill } from "./stillness.js";

const TOO_LATE = 409;

const problems = document.getElementById("problems");
const outcomeOf = (form) => form.querySelector(".outcome");
const isOpen = (form) => form.ariaBusy !== "true" && !form.classList.contains("closed");

async function send(form, submitter) {
  const { done } = (submitter?.dataset.done ? submitter : (form.querySelector(":checked[data-done]") ?? form)).dataset;
  const body = new URLSearchParams(new FormData(form, submitter));
  report(form, "");
  form.ariaBusy = "true";
  const answer = await load(form.getAttribute("action"), { method: "POST", body }).catch(() => null);
  form.ariaBusy = null;
  if (answer?.response.redirected) {
    dropDraft(form);
    if (!done) return location.assign(answer.response.url);
    passFocusOn(form);
    close(form, done, "good");
  } else if (answer?.response.status === TOO_LATE && done) close(form, problemOf(answer), "bad");
  else report(form, answer ? problemOf(answer) : NO_ANSWER, "bad");
  document.dispatchEvent(new Event("answered"));
}

/** The focus goes to the next card, and not to its button, unless the person has already gone on. */
function passFocusOn(form) {
  if (!form.contains(document.activeElement) && document.activeElement !== document.body) return;
  const forms = [...document.querySelectorAll("article form[data-done]")];
  const next = forms.slice(forms.indexOf(form) + 1).find(isOpen);
  (next?.closest("article") ?? outcomeOf(form)).focus({ preventScroll: true });
}

/** Closes the forms that the server's latest page no longer offers as they are. */
export async function closeOvertaken(page) {
  const check = async (form) => {
    const next = page.getElementById(form.getAttribute("id"));
    if (isOpen(form) && !(next && (!form.dataset.done || meaningOf(next) === meaningOf(form)))) {
      const verdict = await verdictOn(form);
      if (verdict && isOpen(form)) close(form, verdict);
    }
    if (form.classList.contains("closed")) form.classList.add("outdated");
  };
  await Promise.all([...document.querySelectorAll("form[data-done]")].map(check));
}

function meaningOf(form) {
  const fixed = [...form.querySelectorAll("button, [type=hidden]")];
  return JSON.stringify([targetOf(form), ...fixed.map((each) => [each.name, each.value, each.textContent])]);
}

/** Returns nothing for a call that still waits, and has only moved to another page of the inbox. */
async function verdictOn(form) {
  const response = form.dataset.verdict && (await request(form.dataset.verdict));
  if (!response || response.status === 404) return "This no longer applies.";
  return response.json();
}

/** The fields stay as they are. If one lost the focus, the spaces that are being typed would scroll the page. */
function close(form, text, tone) {
  form.classList.add("closed");
  for (const button of form.querySelectorAll("button")) button.disabled = true;
  report(form, text, tone);
}

// Notices

/** A notice that needs more than its room gets it if that moves nothing, and otherwise scrolls. */
function report(form, text, tone = "") {
  const outcome = outcomeOf(form);
  outcome.style.height = `${outcome.getBoundingClientRect().height}px`;
  Object.assign(outcome, { className: `outcome ${tone}`, textContent: text });
  changeIfStill([assignment(outcome.style, "height", "")]);
  if (tone === "bad" && !canBeRead(outcome)) outcome.classList.add("unread");
  countProblems();
}

function canBeRead(outcome) {
  const { top, bottom } = outcome.getBoundingClientRect();
  const isInView = top >= problems.parentElement.getBoundingClientRect().bottom && bottom <= innerHeight;
  return isInView && outcome.scrollHeight <= outcome.clientHeight;
}

function countProblems() {
  const count = document.querySelectorAll(".unread").length;
  Object.assign(problems, { textContent: count === 1 ? "1 problem" : `${count} problems`, hidden: !count });
}

problems.addEventListener("click", () => {
  const outcome = document.querySelector(".unread");
  outcome.classList.remove("unread");
  outcome.style.height = "";
  outcome.scrollIntoView({ block: "center" });
  outcome.focus();
  countProblems();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-done]")) return;
  event.preventDefault();
  if (isOpen(form) && event.submitter?.formMethod !== "dialog") send(form, event.submitter);
});

// Filters

// A filter's empty fields stay out of its address.
document.addEventListener(
  "formdata",
  ({ target, formData }) => {
    for (const [name, value] of [...formData]) if (target.method === "get" && !value) formData.delete(name);
  },
  true,
);

// After Back, a browser would show the filter that was chosen next above the rows of this one.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") return;
  for (const form of document.forms) if (form.method === "get") form.reset();
});
