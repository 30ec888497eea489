// Keeps a page current.
//
// The server renders everything. Each second this asks it where the log ends, and when that has moved
// it fetches the page again. Polling needs no role beyond reading, holds none of a browser's six
// connections, and has nothing to resume after an outage. `stillness.js` has the rule for what may then
// change, `updates.js` changes the page, and `forms.js` looks after its forms.

import { closeOvertaken } from "./forms.js";
import { load, problemOf, request } from "./requests.js";
import { offerReload, update } from "./updates.js";

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 5000;
const REFRESH_ANYWAY_MS = 15_000; // Some changes, such as a switch or an erasure, are not in the log.
const REFUSALS = [401, 403, 404];

const { body, documentElement: root } = document;
const byId = (id) => document.getElementById(id);

let answers = 0; // A page that was asked for before a form was answered is out of date.
let refreshedAt = body.dataset.source ? 0 : Date.now();
let wake = () => {};

/** Returns why the server no longer shows this page, or else nothing. */
async function refresh() {
  const [began, before] = [Date.now(), answers];
  const { response, page } = await load(body.dataset.source ?? location.href);
  const isSignedOut = response.status === 401 || (page.getElementById("signed-out") && !byId("signed-out"));
  if (isSignedOut || REFUSALS.includes(response.status)) {
    offerReload(isSignedOut ? "Sign in" : "Show why");
    return isSignedOut ? "Your sign-in has ended." : problemOf({ response, page });
  }
  if (!response.ok) throw new Error(response.statusText);
  if (before === answers) await closeOvertaken(page);
  if (before !== answers) return refresh();
  update(page);
  document.dispatchEvent(new Event("updated"));
  body.dataset.sequence = page.body.dataset.sequence;
  refreshedAt = began;
  return "";
}

async function follow() {
  let wasBehind = false;
  for (;;) {
    const began = Date.now();
    const woken = new Promise((resolve) => {
      wake = resolve;
    });
    try {
      const answer = await request(body.dataset.sequenceUrl, { timeout: POLL_TIMEOUT_MS });
      const isBehind = "follows" in body.dataset && (await answer.text()) !== body.dataset.sequence;
      const mayHaveOutput = document.querySelector("[data-running]"); // Live output is not in the log.
      // A run's ledger is written just after the last event, so one more refresh follows each change.
      const isDue = isBehind || wasBehind || mayHaveOutput || !answer.ok || began - refreshedAt > REFRESH_ANYWAY_MS;
      showConnection(isDue ? await refresh() : "");
      wasBehind = isBehind;
    } catch {
      showConnection("The server cannot be reached. Trying again…");
    }
    // A page that is slow to make is fetched less often, and so is one that nobody is looking at.
    const took = refreshedAt ? Date.now() - began : 0;
    const timer = setTimeout(wake, document.hidden ? REFRESH_ANYWAY_MS : Math.max(POLL_MS, 4 * took));
    await woken;
    clearTimeout(timer);
  }
}

function showConnection(problem) {
  if (problem) refreshedAt = 0;
  root.classList.toggle("connected", !problem);
  if (byId("connection").textContent !== problem) byId("connection").textContent = problem;
}

function refreshNow() {
  refreshedAt = 0;
  wake();
}

function centreTheGraph() {
  const [frame, node] = [byId("drawing"), document.querySelector("[data-focus]")];
  if (!node) return;
  const [outer, inner] = [frame.getBoundingClientRect(), node.getBoundingClientRect()];
  frame.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - outer.height / 2);
}

document.addEventListener("answered", () => {
  answers += 1;
  refreshNow();
});
document.addEventListener("visibilitychange", () => wake());
addEventListener("online", refreshNow);
addEventListener("beforeunload", () => root.classList.add("loading"));
addEventListener("pageshow", () => root.classList.remove("loading"));
centreTheGraph();
if (body.dataset.sequenceUrl) follow();
