"""What the tests of the dialects share."""

from collections.abc import Iterator

import pytest
from pydantic import TypeAdapter

from tests.support.dialects import DIALECTS, reply

LONG_ID = "call_1__signature__".ljust(900, "s")
ID_OF_FIRST_PLACE = "tk~fdda1f5aab12da1a3d863f71eedc102f"

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def answer(session, dialect, calls, *, turn=1, **ending):
    whole = reply(dialect, calls, **ending)
    return session.client.answer(dialect, whole, session_id=session.id, turn=turn)


def recorded(session):
    return session.client.list_calls(session_id=session.id).calls[::-1]


def charge(id, ledger, name):
    return id, "charge", ledger.noted | {"name": name}


def assert_fits(vendor_type, values):
    """pydantic drops a key that a type does not know, and checks an Iterable as it is read."""

    def read_out(value):
        if isinstance(value, dict):
            return {key: read_out(each) for key, each in value.items()}
        return [read_out(each) for each in value] if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(vendor_type)
    assert values
    assert [read_out(adapter.validate_python(value)) for value in values] == values
