"""An identity provider: it signs JWTs, and publishes its keys over HTTP."""

import json
import threading
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.endpoint import Endpoint, Recorder

KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
RSA_KEY = rsa.generate_private_key(65537, 2048)
JWT = {"issuer": "idp", "audience": "toolkernel", "scope_claim": "org"}


def signed(key=KEY, algorithm="ES256", kid="1", **claims):
    """A claim that is None is left out."""
    usual = {"iss": "idp", "aud": "toolkernel", "sub": "bot", "org": "acme"}
    claims = usual | {"exp": time.time() + 600} | claims
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, key, algorithm, {"kid": kid} if kid else None)


def jwk(key, kid, algorithm="ES256", **members):
    """The key's public half, with no member that says what it is for, unless given."""
    bare = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    bare.pop("key_ops", None)
    return bare | {"kid": kid} | members


class _KeySetHandler(Recorder):
    def do_GET(self):
        provider = self.server
        status, body = provider.failure or (200, json.dumps({"keys": provider.keys}).encode())
        provider.requests.append(self.path)
        provider.answering.wait()
        self.send(status, {}, body)


class IdentityProvider(Endpoint):
    """It reads `keys` as a request arrives, and answers once `answering` is set."""

    def __init__(self, *keys):
        super().__init__(_KeySetHandler)
        self.keys = list(keys)
        self.failure = None
        """A status and a body to answer with, in place of the keys."""
        self.answering = threading.Event()
        self.answering.set()

    def __exit__(self, *exc_info):
        self.answering.set()
        super().__exit__(*exc_info)
