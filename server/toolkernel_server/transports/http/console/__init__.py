"""The web console: pages that the server renders, and forms that it carries out.

The console is a client like any other. Each request is a `Visit`, which reaches `api/` with the
visitor's own credential, so the console has no rights and keeps no state. Any replica can serve any
request. A module in `screens/` reads what a page needs, and a template in `templates/` shows it.

Every page works without scripts. `assets/console.js` keeps a page current by fetching it again, so
there is one way to render each thing. `assets/updates.js` says what that asks of a template.

Invariants:

- Text from a model, a tool or a caller is escaped by the templates, and its invisible characters
  are spelt out. Only `text.py` builds markup by hand.
- Nothing that can be clicked moves or changes its meaning, unless the person has caused it.
- A GET changes nothing in the kernel, and a POST is refused unless it comes from our own origin.
- An id goes in a query and never in a path, where a browser would rewrite `..`, or in a form's
  field, where it would rewrite a line break.
- Every link is relative, so that a proxy can put the console under a prefix.
"""
