// Holds a call's live output still while it is scrolled back or some of it is selected.
//
// A part of the page with `data-static` is not updated, and catches up once it loses that.

let isPressed = false;

function holdIfInUse() {
  const card = document.getElementById("output");
  const tail = card?.querySelector(".tail");
  if (!tail) return;
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(tail, true);
  // The column is reversed, so its end is at 0.
  const isInUse = isPressed || isSelected || tail.scrollTop < -1;
  if (isInUse === card.hasAttribute("data-static")) return;
  card.toggleAttribute("data-static", isInUse);
  if (!isInUse) document.dispatchEvent(new Event("answered")); // This has the page fetched now.
}

for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(type, ({ target, button }) => {
    isPressed = type === "pointerdown" && button === 0 && Boolean(target.closest(".tail"));
    holdIfInUse();
  });
}
document.addEventListener("selectionchange", holdIfInUse);
document.addEventListener("scroll", holdIfInUse, true);
