"""When the keys for JWTs are fetched and what is remembered, on a clock that the tests move."""

import asyncio
import gc
import ssl
import time
import tracemalloc

import pytest

from tests.support.calls import eventually, refusal
from tests.support.certificates import Certificates
from tests.support.identity_provider import JWT, KEY, OTHER_KEY, IdentityProvider, jwk, signed
from toolkernel import RefusedError, UnavailableError
from toolkernel_server.auth import jwks, jwts
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.config.credentials import Credentials, Jwt
from toolkernel_server.errors import ConfigError

SECRET = "s" * 32


@pytest.fixture
def provider():
    with IdentityProvider(jwk(KEY, "1")) as provider:
        yield provider


@pytest.fixture
def configure(tmp_path):
    def configure(**settings):
        authenticator = Authenticator(Credentials(jwt=Jwt(**JWT | settings)), tmp_path)
        return lambda token: authenticator.identify(token, ())

    return configure


@pytest.fixture
def identify(configure, provider):
    return configure(jwks_url=provider.url)


@pytest.fixture
def advance(monkeypatch):
    """Moves the key set's clock, and not the time of day."""
    skipped = []
    monkeypatch.setattr(jwks, "monotonic", lambda: time.monotonic() + sum(skipped))
    return skipped.append


async def has_requests(provider, count):
    await asyncio.to_thread(eventually, lambda: len(provider.requests) == count)


async def test_unknown_kids_share_a_fetch_and_hold_up_nobody(provider, identify, advance):
    await asyncio.gather(*(identify(signed()) for _ in range(20)))
    assert len(provider.requests) == 1
    advance(1)
    provider.answering.clear()
    made_up = [asyncio.create_task(identify(signed(kid=f"x{n}"))) for n in range(200)]
    await has_requests(provider, 2)
    assert (await identify(signed(sub="new"))).grant.name == "new"
    assert not any(each.done() for each in made_up)

    # The fetch under way has read the old keys, and its first waiter gives up.
    provider.keys.append(jwk(OTHER_KEY, "2"))
    rotated = asyncio.create_task(identify(signed(OTHER_KEY, kid="2")))
    made_up.pop(0).cancel()
    await asyncio.sleep(0)
    provider.answering.set()
    answers = await asyncio.gather(*made_up, return_exceptions=True)
    assert {type(answer) for answer in answers} == {RefusedError}
    assert (await rotated).scope == "acme"
    assert len(provider.requests) == 3


@pytest.mark.parametrize("failure", [None, (503, b"")])
async def test_one_unknown_kid_after_another_does_not_flood(provider, identify, failure):
    provider.failure = failure
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.3):
            while True:
                with pytest.raises((RefusedError, UnavailableError)):
                    await identify(signed(kid="made up"))
    assert len(provider.requests) <= 1


@pytest.mark.parametrize("keys", [[], [jwk(OTHER_KEY, "2")], [jwk(OTHER_KEY, "1")]])
async def test_a_withdrawn_key_stops_working_in_five_minutes(provider, identify, advance, keys):
    await identify(token := signed())
    provider.keys = keys
    advance(301)
    with refusal("UNAUTHENTICATED"):
        await identify(token)


async def test_a_refresh_delays_no_token(provider, identify, advance):
    await identify(token := signed())
    provider.keys = [jwk(OTHER_KEY, "2")]
    provider.answering.clear()
    advance(61)
    await identify(token)
    await has_requests(provider, 2)
    await identify(signed(sub="new"))
    provider.answering.set()
    await identify(signed(OTHER_KEY, kid="2"))
    advance(1)
    with refusal("UNAUTHENTICATED", "no public signing key"):
        await identify(token)


@pytest.mark.parametrize(
    "failure",
    [(500, b'{"keys": []}'), (200, b"<html>"), (200, b"{}"), (200, b'{"keys": []}' + b" " * 2**20)],
    ids=["an error", "not JSON", "not a key set", "too large"],
)
async def test_keys_outlast_an_outage_of_a_day(provider, identify, advance, caplog, failure):
    await identify(signed())
    provider.failure = failure
    advance(23 * 3600)
    assert (await identify(signed())).scope == "acme"
    for seconds, kid in ((1, "2"), (3600, "1")):
        advance(seconds)
        with pytest.raises(UnavailableError, match="cannot be fetched"):
            await identify(signed(kid=kid))
    assert caplog.text.count("the JWKS cannot be fetched") == 1
    provider.failure = None
    advance(1)
    assert (await identify(signed())).scope == "acme"


async def test_a_provider_that_never_answers(provider, identify, advance, monkeypatch):
    await identify(signed())
    monkeypatch.setattr(jwks, "_FETCH_TIMEOUT", 0.05)
    provider.answering.clear()
    advance(301)
    assert (await identify(signed())).scope == "acme"


async def test_the_only_key_needs_no_kid(identify):
    assert (await identify(signed(kid=None))).scope == "acme"


async def test_a_remembered_token_expires_with_its_leeway(configure):
    identify, now = configure(secret=SECRET, leeway=10 + time.time() % 1 + 0.5), time.time()
    token = signed(SECRET, "HS256", exp=int(now) - 10)
    caller = await identify(token)
    assert await identify(token) is caller
    await asyncio.sleep(caller.expires_at - time.time() + 0.01)
    with refusal("UNAUTHENTICATED", "expired"):
        await identify(token)


async def test_remembered_tokens_are_bounded_in_bytes(configure, monkeypatch):
    monkeypatch.setattr(jwts, "_MAX_REMEMBERED_BYTES", limit := 200_000)
    identify = configure(secret=SECRET, capabilities_claim="scp")
    names = " ".join(f"c{n}" for n in range(300))
    tokens = [signed(SECRET, "HS256", sub=str(n), scp=names) for n in range(50)]
    await identify(tokens.pop())
    tracemalloc.start()
    try:
        for token in tokens:
            await identify(token)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert limit / 2 < held < limit * 1.25


@pytest.mark.parametrize(
    ("path", "claims"),
    [
        ("tid", {"tid": "found"}),
        ("organization", {"organization": ["found"]}),
        ("https://acme.test/org", {"https://acme.test/org": "found"}),
        ("https://acme.test/app.org.id", {"https://acme.test/app": {"org": {"id": "found"}}}),
        ("resource_access.my.app.org", {"resource_access": {"my": {}, "my.app": {"org": "found"}}}),
        ("a.b", {"a.b": "found", "a": {"b": "nested"}}),
    ],
)
async def test_the_path_of_a_claim(configure, path, claims):
    identify = configure(secret=SECRET, scope_claim=path)
    assert (await identify(signed(SECRET, "HS256", **claims))).scope == "found"
    with refusal("UNAUTHENTICATED", f'missing the "{path}" claim'):
        await identify(signed(SECRET, "HS256"))


@pytest.mark.parametrize("url", ["idp.test/keys", "https://idp.test:port/"])
def test_a_bad_url_is_an_error_of_the_config(configure, url):
    with pytest.raises(ConfigError, match="jwks_url"):
        configure(jwks_url=url)


async def test_the_providers_certificate_is_checked(configure, tmp_path, monkeypatch):
    certificates, tls = Certificates(tmp_path), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = certificates.issue("127.0.0.1")
    tls.load_cert_chain(files["cert_file"], files["key_file"])
    provider = IdentityProvider(jwk(KEY, "1"))
    provider.socket = tls.wrap_socket(provider.socket, server_side=True)
    url = provider.url.replace("http:", "https:")
    with provider:
        with pytest.raises(UnavailableError):
            await configure(jwks_url=url)(signed())
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca_file))
        assert (await configure(jwks_url=url)(signed())).scope == "acme"
