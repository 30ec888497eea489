"""A session is listed by its turns."""

import pytest


def test_turns_are_paged_both_ways_with_those_that_made_no_call(session):
    client = session.client
    for turn, id in ((1, "a"), (1, "b"), (4, "a"), (2**31 - 1, "a")):
        session.execute("add", {"a": 1, "b": 2}, id=id, turn=turn)
    for turn, part in ((0, "request"), (4, "request"), (9, "tools"), (9, "messages")):
        client.record_model_view(b"seen", session_id=session.id, turn=turn, part=part)

    def page(**bound):
        found = client.list_turns(session.id, page_size=2, **bound)
        return found.has_earlier, list(found.call_counts.items()), found.has_later

    assert page() == page(first_turn=5) == (True, [(9, 0), (2**31 - 1, 1)], False)
    assert page(last_turn=8) == page(first_turn=1) == (True, [(1, 2), (4, 1)], True)
    assert page(last_turn=1) == page(first_turn=0) == (False, [(0, 0), (1, 2)], True)
    assert page(last_turn=-1) == (False, [], True)
    assert [call.id for call in client.list_calls(session_id=session.id, turn=1).calls] == [*"ba"]
    assert not client.list_calls(session_id=session.id, turn=0).calls
    with pytest.raises(ValueError, match="not both"):
        page(first_turn=0, last_turn=1)
