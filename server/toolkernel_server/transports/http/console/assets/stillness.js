// The console's rule: nothing that can be clicked moves unless the person has caused it.
//
// Whatever arrives by itself, including the late answer to a form, changes the page through here. The
// change is made, the controls in view are measured, and it is undone if one has moved or gone. All of
// that happens before the browser paints or takes a click, so the rule holds for any template and any
// size of screen. A control can still appear, but only where there was none.

const CONTROLS = "a[href], button, input, select, textarea, summary, audio";
const SIDES = ["top", "right", "bottom", "left"];

/** Makes the changes if they move nothing, and returns whether it did. Each is `{ set, from, to }`. */
export function changeIfStill(changes) {
  if (!changes.length) return true;
  const { scrollX, scrollY } = window;
  const places = [...document.querySelectorAll(CONTROLS)]
    .map((control) => [control, control.getBoundingClientRect()])
    .filter(([, place]) => place.width && place.bottom > 0 && place.top < innerHeight);
  for (const { set, to } of changes) set(to);
  if (places.every(([control, place]) => isAt(control, place))) return true;
  for (const { set, from } of changes.toReversed()) set(from);
  // A page that was shorter for a moment has lost its scroll position.
  if (window.scrollY !== scrollY) scrollTo(scrollX, scrollY);
  return false;
}

function isAt(control, place) {
  const now = control.getBoundingClientRect();
  return SIDES.every((side) => Math.abs(now[side] - place[side]) < 1);
}

/** Returns the change that gives an object's property a value. */
export function assignment(object, name, to) {
  return { set: (value) => Reflect.set(object, name, value), from: object[name], to };
}
