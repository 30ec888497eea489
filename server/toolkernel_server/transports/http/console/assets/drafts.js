// Keeps what is typed into a form through Back, a reload and a new sign-in, until the tab is closed.
//
// A draft belongs to what its form acts on. A browser's own memory goes by a field's place on the page,
// and so can give one call's reason to another. The Try form, whose fields come and go, keeps its own.

const FIELDS = "textarea, select, input:not([type=hidden], [type=checkbox])"; // A box to tick asks for consent.

const seen = new WeakSet();

/** Returns the form's address, less what differs each time that it is rendered. */
export function targetOf(form) {
  const url = new URL(form.getAttribute("action"), location.href);
  for (const name of ["back", "nonce"]) url.searchParams.delete(name);
  return url.href;
}

export function dropDraft(form) {
  store(form, null);
}

function fieldsOf(form) {
  return [...Map.groupBy(form.querySelectorAll(FIELDS), (field) => field.name)];
}

function stateOf(field) {
  return field.type === "radio" ? "checked" : "value";
}

function valuesOf(form) {
  return fieldsOf(form).map(([name, fields]) => [name, fields.map((field) => field[stateOf(field)])]);
}

function store(form, draft) {
  try {
    sessionStorage.removeItem(targetOf(form));
    if (draft) sessionStorage.setItem(targetOf(form), JSON.stringify(draft));
  } catch {
    // The storage is full or switched off, so the text is kept only on this page.
  }
}

function read(form) {
  try {
    return JSON.parse(sessionStorage.getItem(targetOf(form)));
  } catch {
    return null;
  }
}

function restore(form) {
  const values = new Map(read(form));
  for (const [name, fields] of fieldsOf(form)) {
    for (const [index, field] of fields.entries()) {
      const value = values.get(name)?.[index];
      if (value === undefined || value === field[stateOf(field)]) continue;
      field[stateOf(field)] = value;
      field.closest("details")?.setAttribute("open", ""); // Nothing is sent that cannot be seen.
    }
  }
}

function restoreNewForms() {
  for (const form of document.querySelectorAll("form[data-done]")) {
    if (!seen.has(form)) restore(form);
    seen.add(form);
  }
}

document.addEventListener("input", ({ target: { form } }) => {
  if (form?.matches("[data-done]")) store(form, valuesOf(form));
});
document.getElementById("sign-out")?.addEventListener("submit", () => sessionStorage.clear());
document.addEventListener("updated", restoreNewForms);
restoreNewForms();
