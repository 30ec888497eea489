"""Finds the earlier calls that `calls/repeats.py` rules by, and keeps the business keys' claims."""

from collections.abc import Collection, Sequence
from datetime import datetime

from toolkernel import CallState
from toolkernel._shared.times import from_microseconds, microseconds
from toolkernel_server.calls.business_keys import Claim
from toolkernel_server.calls.phases import Running
from toolkernel_server.calls.repeats import UNTIL_RECOVERED, Precedents, Terms, is_checked
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.database import MAX_ROWS_PER_STATEMENT, Sql, for_rows, in_slices
from toolkernel_server.store.sql.rows import KEY

_MOST_PRECEDENTS = 16
_CLAIMS_PER_STEP = 1000

# A query can use a partial index only if it repeats the index's condition.
BEARING = "fingerprint = {} AND bears_until > 0 AND bears_until > {}"
UNDER_WAY = f"finished = 0 AND fingerprint != 0 AND state != '{CallState.AWAITING_APPROVAL}'"
_IDENTICAL = f"""
    SELECT * FROM (
        SELECT fingerprint, bears_until = {microseconds(UNTIL_RECOVERED)}, {rows.PRECEDENT_COLUMNS}
        FROM calls WHERE {BEARING.format("?", "?")}
        ORDER BY bears_until DESC, position DESC LIMIT {_MOST_PRECEDENTS}) AS some_calls
"""
_PUT_CLAIMS = f"""
    INSERT INTO claims VALUES {{}} ON CONFLICT (digest) DO UPDATE
    SET ({KEY}, input_digest, period, times_freed, expires_at, is_free) = (
        excluded.scope, excluded.session_id, excluded.turn, excluded.id, excluded.input_digest,
        excluded.period, excluded.times_freed, excluded.expires_at, 0)
"""
_GIVE_UP_CLAIMS = f"""
    WITH ended (digest, {KEY}, is_free, next_session, next_turn, next_id) AS (VALUES {{}})
    UPDATE claims
    SET is_free = ended.is_free, session_id = next_session, turn = next_turn, id = next_id
    FROM ended WHERE claims.digest = ended.digest
        AND (claims.session_id, claims.turn, claims.id) = (ended.session_id, ended.turn, ended.id)
"""


def first_expiries(sql: Sql, fingerprints: Collection[int], epoch: int) -> dict[int, int]:
    """For the calls under way on other replicas, return when the first of their leases expires."""
    query = f"""
        SELECT fingerprint, min(coalesce(expires_at, 0)) FROM (
            SELECT DISTINCT fingerprint, owner FROM calls
            WHERE owner != ? AND {UNDER_WAY} AND fingerprint IN {{}}) AS others
        LEFT JOIN owners ON epoch = owner GROUP BY fingerprint
    """
    pages = in_slices(sql, query, (epoch,), sorted(fingerprints))
    return {fingerprint: expiry for page in pages for fingerprint, expiry in page}


def find(sql: Sql, wanted: Sequence[tuple[Status, Terms]], now: datetime) -> list[Precedents]:
    """Return each call's precedents, in a number of statements that grows slowly with the calls."""
    fingerprints = {each[0].fingerprint for each in wanted if is_checked(*each)}
    identical, unrecovered = _identical(sql, fingerprints, now)
    claims = _claims(sql, {terms.business_key.digest for _, terms in wanted if terms.business_key})
    named = {status.repeat_of for status, _ in wanted if status.repeat_of}
    by_key = _by_key(sql, named | {claim.holder for claim in claims.values()})
    found = []
    for status, terms in wanted:
        others = [each for each in identical.get(status.fingerprint, ()) if each.key != status.key]
        # The call that this one follows may no longer bear on any other.
        followed = status.repeat_of and by_key.get(status.repeat_of)
        if followed and followed.fingerprint == status.fingerprint and followed not in others:
            others.insert(0, followed)
        claim = terms.business_key and claims.get(terms.business_key.digest)
        holder = claim and by_key.get(claim.holder)
        if holder and terms.business_key and holder.business_key != terms.business_key.digest:
            holder = None  # It was pruned, and its key has been used again.
        is_unsure = not status.revision and status.fingerprint in unrecovered
        found.append(Precedents(others, claim, holder, is_unsure))
    return found


def _identical(
    sql: Sql, fingerprints: Collection[int], now: datetime
) -> tuple[dict[int, list[Status]], set[int]]:
    """Also return the fingerprints of the lost attempts that have yet to be recovered."""
    found: dict[int, list[Status]] = {}
    unrecovered = set()
    ordered = sorted(fingerprints)
    for start in range(0, len(ordered), MAX_ROWS_PER_STATEMENT):
        some = ordered[start : start + MAX_ROWS_PER_STATEMENT]
        values = [value for each in some for value in (each, microseconds(now))]
        query = " UNION ALL ".join([_IDENTICAL] * len(some))
        for fingerprint, is_inherited, *row in sql.execute(query, values):
            found.setdefault(fingerprint, []).append(status := rows.read_status(row))
            if is_inherited and not _outlives_its_server(status):
                unrecovered.add(fingerprint)
    return found, unrecovered


def _outlives_its_server(status: Status) -> bool:
    """The new owner attaches to such an attempt, which takes no step."""
    return type(status.phase) is Running and status.phase.settings.residence is Residence.DURABLE


def _by_key(sql: Sql, keys: Collection[CallKey]) -> dict[CallKey, Status]:
    query = f"""
        WITH wanted ({KEY}) AS (VALUES {{}})
        SELECT {rows.PRECEDENT_COLUMNS} FROM wanted {sql.dialect.join_in_order} calls USING ({KEY})
    """
    statuses = (
        rows.read_status(row) for page in for_rows(sql, query, sorted(keys)) for row in page
    )
    return {status.key: status for status in statuses}


def _claims(sql: Sql, digests: Collection[int]) -> dict[int, Claim]:
    pages = in_slices(sql, "SELECT * FROM claims WHERE digest IN {}", (), sorted(digests))
    return {
        digest: Claim(CallKey(*key), input, period, freed, from_microseconds(until), bool(is_free))
        for page in pages
        for digest, *key, input, period, freed, until, is_free in page
    }


def put_claims(sql: Sql, claims: Sequence[tuple[int, Claim]]) -> None:
    table = [
        (digest, *holder, input, period, freed, microseconds(until), 0)
        for digest, (holder, input, period, freed, until, _) in claims
    ]
    for_rows(sql, _PUT_CLAIMS, table)


def give_up_claims(sql: Sql, holders: Sequence[Status]) -> None:
    """Free each claim, or hand it back to the call in doubt, unless it has expired and moved on."""
    table = [
        (each.business_key, *each.key, int(not each.repeat_of), *(each.repeat_of or each.key)[1:])
        for each in holders
    ]
    for_rows(sql, _GIVE_UP_CLAIMS, table)


def prune_claims(sql: Sql, now: int) -> bool:
    """Delete some that have expired, and return whether there may be more."""
    statement = f"""
        DELETE FROM claims WHERE digest IN (
            SELECT digest FROM claims WHERE expires_at < ? AND NOT EXISTS (
                SELECT 1 FROM calls WHERE {rows.SAME_CALL.format("claims")} AND finished + 0 = 0)
            ORDER BY expires_at LIMIT {_CLAIMS_PER_STEP})
        RETURNING 1
    """
    return len(sql.execute(statement, (now,)).fetchall()) == _CLAIMS_PER_STEP


def forget_inputs(sql: Sql, scope: str, session_id: str) -> None:
    """A session's claims stand when it is erased, or their work could be done again."""
    statement = """
        UPDATE claims SET input_digest = 0 WHERE scope = ? AND session_id = ? AND input_digest != 0
    """
    sql.execute(statement, (scope, session_id))
