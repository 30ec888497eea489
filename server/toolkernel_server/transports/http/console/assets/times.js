// Shows times as "5 min ago" and "14 min left", by the server's clock.

import { assignment, changeIfStill } from "./stillness.js";

export const RELATIVE_TIMES = "time[data-ago], time[data-left]";

let clockOffset = 0;

/** Rewrites the times of a page that has just come from the server. */
export function showTimes(page) {
  clockOffset = Date.parse(page.body.dataset.now) - Date.now();
  for (const { set, to } of ticks(page)) set(to);
}

function ticks(page) {
  return [...page.querySelectorAll(RELATIVE_TIMES)]
    .map((time) => assignment(time, "textContent", textOf(time)))
    .filter(({ from, to }) => from !== to);
}

function textOf(time) {
  const seconds = (Date.parse(time.dateTime) - Date.now() - clockOffset) / 1000;
  if ("ago" in time.dataset) return `${span(Math.max(-seconds, 0))} ago`;
  return seconds > 0 ? `${span(seconds)} left` : "Expired";
}

function span(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${Math.floor(seconds)} s`;
}

showTimes(document);
setInterval(() => {
  const changes = ticks(document);
  if (!changeIfStill(changes)) for (const change of changes) changeIfStill([change]);
}, 1000);
