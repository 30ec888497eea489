"""The Try form runs what is on the page, and keeps it."""

from tests.interop.console.tab import ENTER, TAB

STREET, WHOLE = '[name="argument.to.street"]', "[name=input]"
A, B = '[name="argument.a"]', '[name="argument.b"]'


def inputs(session):
    calls = session.client.list_calls().calls
    return [session.client.get_call(c.id, session_id="console").call.input for c in calls[::-1]]


def test_after_the_whole_input_and_back_what_is_visible_runs(tab, visit, session):
    visit("tool?name=add")
    tab.press("button", "Write the whole input")
    tab.sees(WHOLE)
    tab.run("document.querySelector('[name=input]').select()")
    tab.type('{"a": 1, "b": 2}')
    tab.follow("button", "Run the tool")
    tab.back()
    assert tab.field(WHOLE) == '{"a": 1, "b": 2}'
    tab.press("button", "Fill in fields")
    tab.fill(A, "0")
    tab.follow("button", "Run the tool")
    assert inputs(session) == [{"a": 1, "b": 2}, {"a": 10, "b": 2}]


def test_numbers_are_kept_through_a_fault_and_back_and_can_be_edited(tab, visit, session):
    visit("tool?name=add")
    tab.fill(A, str(2**70) + ENTER)
    tab.sees(".field .problem", "required")
    tab.follow("nav a", "Calls")
    tab.back()
    assert tab.field(A) == str(2**70) and inputs(session) == []
    tab.fill(B, "1")
    tab.follow("button", "Run the tool")
    tab.sees("#result", str(2**70 + 1))
    tab.back()
    assert (tab.field(A), tab.field(B)) == (str(2**70), "1")

    [call] = session.client.list_calls().calls
    visit(f"call?id={call.id}&session=console")
    tab.follow("a", "Edit and try again")
    tab.fill(B, "0")
    tab.follow("button", "Run the tool")
    assert inputs(session) == [{"a": 2**70, "b": 1}, {"a": 2**70, "b": 10}]


def test_added_fields_keep_their_text_through_a_late_answer_and_back(tab, visit, network, session):
    sku, part = '[name="argument.lines.0.sku"]', '[name="argument.lines.0.parts.0.sku"]'
    visit("tool?name=ship")
    with network.holding("POST"):
        tab.press("button", "Add to lines")
        tab.fill(STREET, "Ma")
    tab.sees(sku)
    tab.type("in")
    tab.press("button", "Add to parts")
    tab.sees(f"{part}:focus")
    tab.type("bolt" + TAB + ENTER)
    tab.sees(f"{sku}[aria-describedby]:focus")
    tab.sees(".field .problem", "The field 'sku' is required.")
    tab.type("kit")
    tab.follow("button", "Run the tool")
    tab.back()
    assert [tab.field(each) for each in (STREET, sku, part)] == ["Main", "kit", "bolt"]
    lines = [{"sku": "kit", "parts": [{"sku": "bolt"}]}]
    assert inputs(session) == [{"to": {"street": "Main"}, "lines": lines}]
