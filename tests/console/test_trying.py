"""The Try form, as a browser without scripts sends it."""

import json
import re
from decimal import Decimal
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.browser import Browser, addresses, text_of
from toolkernel_server.transports.http.console.tool_form.drafts import Draft

LEAST = {"to": {"street": "Main"}, "lines": []}
LONG = "12345678901234567.891"


class TryForm(HTMLParser):
    """It can type only into the fields that the page has, and press only its buttons."""

    def __init__(self, browser, page):
        super().__init__()
        self.browser, self.page = browser, page
        self.entries, self.buttons, self._open = {}, {}, None
        self.feed(re.search(r'<form id="try-tool".*?</form>', page.text, re.DOTALL)[0])

    def handle_starttag(self, tag, attributes):
        self._open = tag, (given := dict(attributes))
        if tag in ("input", "textarea", "select"):
            self._name = given["name"]
            self.entries[self._name] = given.get("value")
        elif tag == "option" and (self.entries[self._name] is None or "selected" in given):
            self.entries[self._name] = given["value"]

    def handle_data(self, data):
        tag, given = self._open or ("", {})
        if tag == "textarea":
            self.entries[self._name] = data.removeprefix("\n").replace("\n", "\r\n")
        elif tag == "button":
            pressed = {given["name"]: given["value"]} if "name" in given else {}
            self.buttons[given.get("aria-label", data)] = pressed

    def handle_endtag(self, tag):
        self._open = None

    def type(self, texts):
        named = {f"argument.{path}" if path else "input": text for path, text in texts.items()}
        assert named.keys() <= self.entries.keys()
        self.entries |= named
        return self

    def press(self, label="Run the tool"):
        [url] = addresses(self.page, "try")
        page = self.browser.post(url, **self.entries, **self.buttons[label])
        return page if page.history else TryForm(self.browser, page)

    @property
    def faults(self):
        found = re.findall(r'id="faults\.?([^"]*)"[^>]*>(.*?)</div>', self.page.text)
        return {path: re.sub("<[^>]*>", "", fault) for path, fault in found}


def meaning(text):
    return json.loads(text, parse_float=Decimal)


@pytest.fixture
def form(admin):
    return TryForm(admin, admin.page("tool", name="ship"))


@pytest.fixture
def input_of(server):
    with server.client(token="admin") as client:
        yield lambda page: meaning(
            client.get_call(page.url.params["id"], session_id="console").call.input_json
        )


def edit(browser, session):
    page = browser.page("call", id="c", session=session.id)
    assert "Edit and try again" in text_of(page)
    [url] = [each for each in addresses(page, "tool") if "id=c" in each]
    return TryForm(browser, browser.page(url))


def test_objects_and_lists_are_added_filled_in_and_removed(form, input_of):
    form = form.type({"to.street": "\r\nMain\r\n1", "speed": '"fast"', "weight": LONG})
    for number, sku in enumerate("abc"):
        form = form.press("Add to lines").type({f"lines.{number}.sku": sku})
    form = form.press("Remove lines 2").press("Add to parts")
    form = form.type({"lines.2.parts.0.sku": "d", "lines.2.parts.0.qty": str(2**70)})
    form = form.press("Add bill_to").type({"bill_to.street": "Gone"}).press("Remove bill_to")
    form = form.press("Add payment: Invoice").type({"payment.number": "7", "is_gift": "false"})
    assert input_of(form.press()) == {
        "to": {"street": "\nMain\n1"},
        "lines": [{"sku": "a"}, {"sku": "c", "parts": [{"sku": "d", "qty": 2**70}]}],
        "speed": "fast",
        "is_gift": False,
        "weight": Decimal(LONG),
        "payment": {"kind": "invoice", "number": 7},
    }


def test_a_fault_is_shown_beside_its_field_and_nothing_is_recorded(form, session, input_of):
    before = session.client.list_calls(tool_name="ship").calls
    form = form.press("Add to lines").press("Add to lines").press("Remove lines 1")
    form = form.press("Add bill_to").press("Add to tags")
    form.type({"lines.1.sku": "<a>", "lines.1.qty": "1,5", "extra": "{", "bill_to.zip": "x"})
    refused = form.press()
    assert refused.page.status_code == 400 and refused.entries == form.entries
    assert set(refused.faults) == {"to.street", "bill_to.street", "lines.1.qty", "tags.0", "extra"}

    form = refused.press("Remove tags 1").type({"to.street": "a", "bill_to.street": "b"})
    refused = form.type({"lines.1.qty": "0", "extra": '{"k": 1}'}).press()
    assert refused.entries == form.entries
    assert refused.faults == {
        "lines.1.qty": "The value is less than or equal to the minimum of 0.",
        "bill_to.zip": "The value does not match &#34;^[0-9]{5}$&#34;.",
        "extra": "/extra/k: the value is not of type &#34;string&#34;.",
    }
    assert session.client.list_calls(tool_name="ship").calls[:1] == before[:1]
    mended = refused.type({"lines.1.qty": "2", "extra": "", "bill_to.zip": ""}).press()
    assert input_of(mended)["lines"] == [{"sku": "<a>", "qty": 2}]


def test_the_whole_input_and_the_fields_are_never_on_one_page(admin, form, input_of):
    assert "input" not in form.entries
    whole = form.type({"to.street": "Old", "weight": LONG}).press("Write the whole input instead")
    assert set(whole.entries) == {"shape", "input"}
    typed = {"to": {"street": "Old"}, "lines": [], "weight": Decimal(LONG)}
    assert meaning(whole.entries["input"]) == typed
    fields = whole.press("Fill in fields instead").type({"to.street": "New"})
    assert input_of(fields.press()) == typed | {"to": {"street": "New"}}

    stuck = whole.type({"": "{oops"}).press("Fill in fields instead")
    assert stuck.entries["input"] == "{oops" and "cannot be shown as fields" in stuck.faults[""]
    assert "not valid JSON" in stuck.press().faults[""]
    both = admin.post(*addresses(form.page, "try"), input=json.dumps(LEAST), **fields.entries)
    assert both.status_code == 400 and not both.history


def test_a_check_alone_runs_nothing(admin, form):
    checked = admin.post(*addresses(form.page, "try"), input=json.dumps(LEAST), show="faults")
    assert "Nothing was run" in text_of(checked) and not checked.history


def test_a_call_is_edited_and_tried_again(server, session):
    sent = f"""{{"to": {{"street": "a\u202eb", "zip": ""}}, "bill_to": null, "weight": {LONG},
        "lines": [{{"sku": "s", "qty": "many", "parts": []}}]}}"""
    assert session.execute("ship", sent, id="c").error
    form = edit(Browser(server, "agent"), session)
    assert form.entries["argument.to.street"] == r'"a\u202eb"' and "twice" not in form.page.text
    assert set(form.press().faults) == {"to.zip", "lines.0.qty"}
    page = form.type({"lines.0.qty": "3"}).press("Remove zip").press()
    again = session.client.get_call(page.url.params["id"], session_id="console").call
    assert meaning(again.input_json) == meaning(
        sent.replace('"many"', "3").replace(', "zip": ""', "")
    )


def test_a_masked_value_is_never_filled_in(server, admin, session):
    hidden = {
        "to": {"street": "Care of hunter2"},
        "tags": ["swordfish", "open"],
        "payment": {"kind": "card", "number": 4242424242},
        "extra": {"pin": "hunter2", "other": "open"},
    }
    session.execute("ship", LEAST | hidden, id="c")
    form = edit(admin, session)
    assert not re.search("redacted|hunter2|swordfish|42424", repr(form.entries))
    masked = {"to.street", "tags.0", "payment.number", "extra"}
    assert {path for path, fault in form.faults.items() if "masked" in fault} == masked
    assert set(form.press().faults) == masked and form.entries["argument.tags.1"] == "open"
    assert "That call acted, so another run could do the work twice" in text_of(form.page)
    assert edit(Browser(server, "agent"), session).entries["argument.tags.0"] == "swordfish"


def test_an_input_that_is_masked_whole_leaves_the_form_empty(admin, session, form):
    session.execute("ship", {"to": "nowhere"}, id="c")
    edited = edit(admin, session)
    assert edited.entries == form.entries and "masked" in edited.faults[""]


def spec_of(schema):
    return SimpleNamespace(input_schema_json=json.dumps(schema))


def an_object(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("schema", "most_fields"),
    [
        (an_object(a={"$ref": "#"}), 2),
        (an_object("a", a={"$ref": "#"}), 13),
        (an_object("abc", a={"$ref": "#"}, b={"$ref": "#"}, c={"$ref": "#"}), 1),
        (an_object(a={"$ref": "#/properties/a"}, b=True, c={"$ref": "#anchor"}), 4),
    ],
)
def test_a_schema_that_refers_to_itself_gives_a_bounded_form(schema, most_fields):
    assert len(Draft.of_input(spec_of(schema)).fields) == most_fields


def test_a_full_form_keeps_what_it_has():
    spec = spec_of(an_object(a={"type": "array"}))
    entries = Draft.of_input(spec, json.dumps({"a": [1] * 10})).root.entries()
    entries |= {f"shape.a.{number}": "0" for number in range(10, 398)}
    full = Draft.of_form(spec, entries | {"add": "0:.a.398"})
    assert full.root.entries() == entries and "at most 400" in full.problems[0]
    many = {"a": list(range(1000))}
    assert json.loads(Draft.of_input(spec, json.dumps(many)).checked_input()) == many


ANYTHING = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "a.b/é": {"type": ["number", "null"]},
        "": {"enum": ["text", 1, None]},
        "list": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}},
        "0": {"oneOf": [an_object(text={"type": "boolean"}), {"$ref": "#"}]},
    },
}
NAMES = st.sampled_from([*ANYTHING["properties"], "unknown"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.just(1.5) | NAMES,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(NAMES, values, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(NAMES, VALUES))
@settings(max_examples=60)
def test_a_form_that_is_filled_in_from_any_input_gives_that_input(input):
    spec = spec_of(ANYTHING)
    entries = Draft.of_input(spec, json.dumps(input)).root.entries()
    sent = {name: re.sub("\r\n?|\n", "\r\n", text) for name, text in entries.items()}
    back = json.loads(Draft.of_form(spec, sent).checked_input())
    assert json.dumps(back, sort_keys=True) == json.dumps(input, sort_keys=True)
