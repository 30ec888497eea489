// Keeps a page current, and sends its forms without losing what was typed.
//
// The server renders everything. Each second this asks it where the log ends, and when that has moved
// it fetches the page again and changes only what differs. Polling needs no role beyond reading, holds
// none of a browser's six connections, and has nothing to resume after an outage.
//
// The markup steers it. Elements are matched by `id`. One with `data-static` is never changed. One
// with `data-keep` stays when the server has dropped it, so that the cards below do not move. A form
// that does move ignores the pointer for a moment, so that no tap lands on a call that was not read.

const POLL_MS = 1000;
const REFRESH_ANYWAY_MS = 15_000; // Some changes, such as a switch or an erasure, are not in the log.
const TIMEOUT_MS = 20_000;
const TOAST_MS = 4000;
const UNTOUCHABLE_MS = 800;
const IS_FOR_GOOD = [401, 403, 404];

const { body, documentElement: root } = document;
const byId = (id) => document.getElementById(id);

let clockOffset = Date.parse(body.dataset.now) - Date.now();
let actions = 0; // A page that was fetched before an action ended is out of date.
let toastTimer;

async function load(url, options = {}) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

// Changing the page in place

function update(page, { keepsCards }) {
  const topOf = (form) => Math.round(form.getBoundingClientRect().top);
  const forms = () => [...document.querySelectorAll("form[data-done]")];
  const before = new Map(forms().map((form) => [form, topOf(form)]));
  document.title = page.title;
  body.dataset.sequence = page.body.dataset.sequence;
  clockOffset = Date.parse(page.body.dataset.now) - Date.now();
  for (const id of ["bar", "main"]) patch(byId(id), page.getElementById(id), keepsCards);
  showTimes();
  for (const form of forms().filter((each) => before.get(each) !== topOf(each))) {
    form.animate({ pointerEvents: ["none", "none"], opacity: [0.4, 1] }, UNTOUCHABLE_MS);
  }
}

function patch(old, next, keepsCards) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.hasAttribute("data-static") || old.ariaBusy === "true") return;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, next, keepsCards);
}

function patchChildren(old, next, keepsCards) {
  // Text is matched by the element that follows it, so that white space never displaces an element.
  const nameOf = (node) => `${node?.nodeName} ${node?.getAttribute?.("id") ?? ""}`;
  const keyOf = (node) => (node.nodeType === Node.TEXT_NODE ? `before ${nameOf(node.nextSibling)}` : nameOf(node));
  const unused = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...next.childNodes].map((child) => [unused.get(keyOf(child))?.shift(), child]);
  const kept = new Set();
  for (const gone of [...unused.values()].flat()) {
    if (keepsCards && gone.hasAttribute?.("data-keep")) kept.add(gone);
    else gone.remove();
  }
  // An element that is already in its place is not moved, because that would take its focus away.
  let cursor = old.firstChild;
  for (const [match, child] of pairs) {
    while (kept.has(cursor)) cursor = cursor.nextSibling;
    if (match) patch(match, child, keepsCards);
    if (match && match === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(match ?? child, cursor);
  }
  for (const card of kept) settle(card);
}

/** Shows what became of a call that somebody else has dealt with. A card's id is its call's address. */
async function settle(card) {
  if (card.classList.contains("settled")) return;
  const verdict = (await load(card.id).catch(() => null))?.page.getElementById("verdict");
  if (!verdict || "needsAPerson" in verdict.dataset || card.classList.contains("settled")) return;
  card.style.minHeight = `${card.offsetHeight}px`;
  card.classList.add("settled");
  card.querySelector("[data-left]")?.remove();
  const note = Object.assign(document.createElement("div"), { role: "status", className: "cards" });
  note.textContent = "This call no longer needs you.";
  if (verdict.children.length) note.replaceChildren(...verdict.children);
  card.querySelector("form")?.remove();
  card.append(note);
}

// Following the server

function showConnection(problem) {
  root.classList.toggle("connected", !problem);
  if (byId("connection").textContent !== problem) byId("connection").textContent = problem;
}

async function refresh() {
  const before = actions;
  const { response, page } = await load(body.dataset.source ?? location.href);
  if (IS_FOR_GOOD.includes(response.status)) location.reload(); // The server's own page says why.
  else if (!response.ok) throw new Error(response.statusText);
  else if (before === actions) update(page, { keepsCards: true });
}

async function follow() {
  let refreshedAt = body.dataset.source ? 0 : Date.now();
  let wasBehind = false;
  for (;;) {
    const began = Date.now();
    try {
      const answer = await fetch(body.dataset.sequenceUrl, { signal: AbortSignal.timeout(TIMEOUT_MS / 4) });
      const isBehind = "follows" in body.dataset && (await answer.text()) !== body.dataset.sequence;
      const mayHaveOutput = document.querySelector("[data-running]"); // Live output is not in the log.
      // A run's ledger is written just after the last event, so one more refresh follows each change.
      if (isBehind || wasBehind || mayHaveOutput || !answer.ok || began - refreshedAt > REFRESH_ANYWAY_MS) {
        await refresh();
        refreshedAt = began;
      }
      wasBehind = isBehind;
      showConnection("");
    } catch {
      refreshedAt = 0;
      showConnection("The server cannot be reached, so this page may be out of date. Trying again…");
    }
    // A page that is slow to make is fetched less often, and so is one that nobody is looking at.
    const took = refreshedAt ? Date.now() - began : 0;
    await pause(document.hidden ? REFRESH_ANYWAY_MS : Math.max(POLL_MS, 4 * took));
  }
}

function pause(ms) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    document.onvisibilitychange = resolve;
  });
}

// Forms

async function send(form, submitter) {
  const problem = form.querySelector(".problem");
  problem.textContent = "";
  form.ariaBusy = "true";
  try {
    const fields = new URLSearchParams(new FormData(form, submitter));
    const { response, page } = await load(form.action, { method: "POST", body: fields });
    form.ariaBusy = null;
    if (!response.ok) {
      problem.textContent = page.getElementById("problem")?.textContent || `The server answered ${response.status}.`;
    } else if (new URL(response.url).pathname !== location.pathname) {
      location.assign(response.url);
    } else {
      actions += 1;
      history.replaceState(null, "", response.url);
      form.reset();
      update(page, { keepsCards: false });
      if (!form.isConnected) byId("main").focus({ preventScroll: true });
      toast(form.dataset.done);
    }
  } catch {
    form.ariaBusy = null;
    problem.textContent = "The server did not answer, so this may not have been done. It is safe to try again.";
  }
}

function toast(message) {
  byId("toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.done) return;
  event.preventDefault();
  if (form.ariaBusy !== "true") send(form, event.submitter);
});

// A filter's empty fields stay out of its address.
document.addEventListener(
  "formdata",
  ({ target, formData }) => {
    for (const [name, value] of [...formData]) if (target.method === "get" && !value) formData.delete(name);
  },
  true,
);

// Times and loading

function span(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${Math.floor(seconds)} s`;
}

function showTimes() {
  for (const time of document.querySelectorAll("time[data-ago], time[data-left]")) {
    const seconds = (Date.parse(time.dateTime) - Date.now() - clockOffset) / 1000;
    const left = seconds > 0 ? `${span(seconds)} left` : "Expired";
    const text = "left" in time.dataset ? left : `${span(Math.max(-seconds, 0))} ago`;
    if (time.textContent !== text) time.textContent = text;
  }
}

function centreTheGraph() {
  const [frame, node] = [byId("drawing"), document.querySelector("[data-focus]")];
  if (!node) return;
  const [outer, inner] = [frame.getBoundingClientRect(), node.getBoundingClientRect()];
  frame.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - outer.height / 2);
}

addEventListener("beforeunload", () => root.classList.add("loading"));
addEventListener("pageshow", () => root.classList.remove("loading"));
showTimes();
setInterval(showTimes, 1000);
centreTheGraph();
if (body.dataset.sequenceUrl) follow();
