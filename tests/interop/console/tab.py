"""Uses a page as a person does: it clicks at a point, whatever is there by then."""

import json
from contextlib import suppress

from tests.interop.console.browsers import BrowserError
from tests.support.calls import eventually

TAB, ENTER = "\ue004", "\ue007"
DESKTOP, PHONE = (1200, 900), (360, 740)

_FIND = """const find = (css, text) => [...document.querySelectorAll(css)]
    .find((each) => each.checkVisibility() && each.textContent.includes(text));"""
_NOTE_PLACES = """window.places =
    [...document.querySelectorAll(":is(main, #bar) :is(a, button, input)")]
    .map((each) => [each, each.getBoundingClientRect(), each.href ?? each.form.action])
    .filter(([, place]) => place.width && place.bottom > 0 && place.top < innerHeight);
    places.length"""
_MOVED = """places.filter(([each, was, target]) => {
    const { x, y } = each.getBoundingClientRect();
    return Math.hypot(x - was.x, y - was.y) >= 1 || target !== (each.href ?? each.form.action);
}).map(([each]) => each.outerHTML)"""
_NEXT_UPDATE = """new Promise((resolve) => {
    document.addEventListener("updated", () => resolve(), { once: true });
    dispatchEvent(new Event("online"));
})"""
_REPORT_FAULTS = """() => {
    addEventListener("securitypolicyviolation", (e) => console.assert(false, e.violatedDirective));
    addEventListener("unhandledrejection", (e) => console.assert(false, String(e.reason)));
}"""


class Tab:
    """Its methods name an element by a selector, and by some of its text if that is needed."""

    def __init__(self, browser):
        self._browser = browser
        self._context = browser.send("browsingContext.create", type="tab")["context"]
        self._send("browsingContext.activate")
        browser.send("session.subscribe", events=["log.entryAdded"])
        browser.send("script.addPreloadScript", functionDeclaration=_REPORT_FAULTS)

    def _send(self, method, **params):
        return self._browser.send(method, context=self._context, **params)

    def run(self, script):
        """Return the value of a script, which may be a promise."""
        options = {"target": {"context": self._context}, "awaitPromise": True}
        answer = self._browser.send("script.evaluate", expression=script, **options)
        if answer["type"] == "exception":
            raise BrowserError(answer["exceptionDetails"]["text"])
        return answer["result"].get("value")

    def value(self, expression):
        body = f"{_FIND} return JSON.stringify((await ({expression})) ?? null)"
        return json.loads(self.run(f"(async () => {{ {body} }})()"))

    def until(self, expression):
        """The page does most of the polling, which costs far less than asking it each time."""
        waiting = f"""(async () => {{
            for (let tries = 0; tries < 25 && !({expression}); tries++)
                await new Promise((resolve) => setTimeout(resolve, 20));
            return Boolean({expression});
        }})()"""

        def holds():
            with suppress(BrowserError):  # The page is being replaced.
                return self.value(waiting)

        try:
            eventually(holds)
        except AssertionError:
            shown = " ".join(self.text("body").split())
            raise AssertionError(f"{expression} never held, in: {shown[:1500]}") from None

    def take_faults(self):
        """Return what scripts have thrown and what the content security policy has blocked."""
        entries = [event["params"] for event in self._browser.events]
        self._browser.events.clear()
        return [e["text"] for e in entries if e["type"] == "javascript" or e["method"] == "assert"]

    # Going places

    def resize(self, size):
        self._send("browsingContext.setViewport", viewport={"width": size[0], "height": size[1]})

    def set_cookie(self, name, value):
        cookie = {"name": name, "value": {"type": "string", "value": value}, "domain": "127.0.0.1"}
        self._browser.send("storage.setCookie", cookie=cookie | {"path": "/"})

    def open(self, url):
        self._send("browsingContext.navigate", url=url, wait="complete")

    def leave(self, action):
        """Do something that leads to another page, and wait for that."""
        self.run("window.isLeft = true; onpageshow = () => { isLeft = false }")
        action()
        self.until("!window.isLeft && document.readyState === 'complete'")

    def follow(self, css, text=""):
        self.leave(lambda: self.click(self.aim(css, text)))

    def back(self):
        self.leave(lambda: self.run("history.back()"))

    # Looking

    def text(self, css):
        return self.value(f"document.querySelector({css!r}).innerText")

    def sees(self, css, text=""):
        """Wait for an element. The page is told to ask the server now, and not in a second."""
        if not self.value(f"!!find({css!r}, {text!r})"):
            self.run("dispatchEvent(new Event('online'))")
            self.until(f"!!find({css!r}, {text!r})")

    def catch_up(self):
        """Wait until the page knows all that has happened, even what it keeps behind its button."""
        for _ in range(2):  # The first may have been fetched earlier.
            self.run(_NEXT_UPDATE)

    def has_focus(self, css):
        return self.value(f"document.activeElement.matches({css!r})")

    def field(self, css):
        return self.value(f"document.querySelector({css!r}).value")

    def note_places(self):
        assert self.run(_NOTE_PLACES)

    def moved(self):
        """Return the controls that were in view when their places were noted, and have changed."""
        return self.value(_MOVED)

    def aim(self, css, text=""):
        """Return the middle of an element, after scrolling to it if it is out of view."""
        self.sees(css, text)
        return self.value(f"""((element) => {{
            const from = scrollY;
            element.scrollIntoView({{ block: "nearest" }});
            // Firefox would round a fraction of a pixel later, and the page would seem to move.
            scrollTo(0, Math.round(scrollY) + 8 * Math.sign(scrollY - from));
            const {{ x, y, width, height }} = element.getClientRects()[0];
            return [Math.round(x + width / 2), Math.round(y + height / 2)];
        }})(find({css!r}, {text!r}))""")

    # Acting

    def click(self, point, times=1):
        move = {"type": "pointerMove", "x": point[0], "y": point[1]}
        press = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform("pointer", [move, *press * times])

    def press(self, css, text=""):
        self.click(self.aim(css, text))

    def type(self, keys):
        self._perform("key", [{"type": t, "value": k} for k in keys for t in ("keyDown", "keyUp")])

    def fill(self, css, keys):
        self.press(css)
        self.type(keys)

    def _perform(self, device, actions):
        self._send(
            "input.performActions", actions=[{"type": device, "id": device, "actions": actions}]
        )
