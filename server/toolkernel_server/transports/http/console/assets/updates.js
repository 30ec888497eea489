// Brings the page up to the server's latest rendering of it, as far as that disturbs nobody.
//
// The two are compared, and each part of the page takes its changes if they move nothing. A part is an
// element with an `id`, less the parts inside it. All else waits behind one button, such as "3 new",
// and so do these, even out of view: a new row in a list that has rows, the removal of a row or of a
// form, a new address for a link, and a new link to another page, which would skip the rows that wait.
//
// The markup steers it. Elements are matched by `id`, or else by their tag, first class and order. A
// row is a `tr` or an `article` with an id, or any element with an id and `data-row`. An element with
// `data-static` is never changed.

import { assignment, changeIfStill } from "./stillness.js";
import { RELATIVE_TIMES, showTimes } from "./times.js";

const ROW = ":is(tr, article, [data-row])[id]";
const FORM = "form[data-done]";
const PAGE_LINK = ".pager a";
const IN_USE = 'form[aria-busy="true"], .unread';

const button = document.getElementById("changes");
let latest; // It is null while the server refuses this page.

export function update(page) {
  latest = page;
  document.title = page.title;
  showTimes(page);
  const parts = Map.groupBy(allDifferences({ isAsked: false }), (change) => change.part);
  const allowed = [...parts.values()].filter((changes) => !changes.some((change) => change.mustWait));
  if (!changeIfStill(allowed.flat())) allowed.forEach(changeIfStill);
  for (const row of document.querySelectorAll(ROW)) if (!page.getElementById(row.id)) row.classList.add("outdated");
  offerTheRest();
}

/** Leaves the page as it is, and has the button lead to the server's own page, which says what is wrong. */
export function offerReload(label) {
  latest = null;
  Object.assign(button, { textContent: label, hidden: false });
}

function offerTheRest() {
  const count = newRows().length;
  const label = count ? `${count} new` : "Show changes";
  if (button.textContent !== label) button.textContent = label;
  button.hidden = allDifferences({ isAsked: true }).next().done;
}

function newRows() {
  return [...latest.querySelectorAll(ROW)].filter((row) => !document.getElementById(row.id));
}

// This fetches nothing, so that the page moves at the click and not at some time after it.
button.addEventListener("click", () => {
  if (!latest) return location.reload();
  const [first] = newRows();
  for (const { set, to } of [...allDifferences({ isAsked: true })]) set(to);
  const row = first && document.getElementById(first.id);
  row?.scrollIntoView({ block: "nearest" });
  (row?.querySelector("a") ?? document.getElementById("main")).focus({ preventScroll: true });
  offerTheRest();
  document.dispatchEvent(new Event("updated"));
});

// Comparing

function* allDifferences({ isAsked }) {
  for (const id of ["bar", "main"]) yield* differences(document.getElementById(id), latest.getElementById(id), isAsked);
}

function* differences(old, next, isAsked, outerPart) {
  if (old.isEqualNode(next)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    yield { part: outerPart, ...assignment(old, "nodeValue", next.nodeValue) };
    return;
  }
  if (old.matches(`[data-static], ${FORM}`)) return;
  const part = old.hasAttribute("id") ? old : outerPart;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const [from, to] = [old.getAttribute(name), next.getAttribute(name)];
    const set = (value) => (value === null ? old.removeAttribute(name) : old.setAttribute(name, value));
    if (from !== to && name !== "open") yield { part, set, from, to, mustWait: name === "href" };
  }
  if (old.matches(RELATIVE_TIMES)) return;

  const from = [...old.childNodes];
  const unmatched = Map.groupBy(from, (node) => keyOf(node, isAsked));
  const pairs = [...next.childNodes].map((child) => [unmatched.get(keyOf(child))?.shift(), child]);
  const waits = (child) => !isAsked && (has(child, PAGE_LINK) || (has(child, ROW) && old.querySelector(ROW)));
  const stays = (child) => has(child, isAsked ? IN_USE : `${ROW}, ${FORM}, :focus`);
  const wanted = pairs.flatMap(([match, child]) => match ?? (waits(child) ? [] : document.importNode(child, true)));
  const to = withLeftovers(wanted, from, new Set([...unmatched.values()].flat().filter(stays)));
  if (to.length !== from.length || to.some((node, index) => node !== from[index])) {
    yield { part, set: (nodes) => setChildren(old, nodes), from, to };
  }
  for (const [match, child] of pairs) if (match) yield* differences(match, child, isAsked, part);
}

/** Text goes with the element that follows it, so that white space never displaces an element. */
function elementOf(node) {
  return node.nodeType === Node.ELEMENT_NODE ? node : node.nextElementSibling;
}

function keyOf(node, isAsked) {
  const element = elementOf(node);
  if (isAsked && element?.matches("form.outdated") && !has(element, IN_USE)) return null;
  return `${node.nodeName} ${element?.nodeName} ${element?.getAttribute("id") ?? element?.classList[0]}`;
}

function has(node, selector) {
  const element = elementOf(node);
  return Boolean(element?.matches(selector) || element?.querySelector(selector));
}

/** Returns the wanted nodes, with each leftover directly after the node that it follows now. */
function withLeftovers(wanted, current, leftovers) {
  if (!leftovers.size) return wanted;
  const nodes = [...wanted];
  let next = 0;
  for (const node of current) {
    if (leftovers.has(node)) nodes.splice(next, 0, node);
    next = nodes.indexOf(node) + 1 || next;
  }
  return nodes;
}

/** A node that is already in its place is not moved, because that would take its focus away. */
function setChildren(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let cursor = parent.firstChild;
  for (const node of nodes) {
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}
