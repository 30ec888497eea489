"""Tells the credentials in a config from its ordinary settings.

A value is a credential by its name, such as that of its key, header, option, query parameter or
${VARIABLE}, or by where it stands, as a URL's password does. Nothing here knows a kind of executor,
so a plug-in's table is read like any other.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r"\w*(password|passwd|passphrase|secret)s?")
_CREDENTIAL = re.compile(
    r"\w*(token|credential|(api|app|access|auth|secret|private|license)key)|credentials|keys?|"
    r"auth|authorization|bearer|cookies?|jwt|pass|pat|pwd|sig|signature"
)
# A name that ends like this says something about a credential, and does not hold one.
_ABOUT_ONE = re.compile(
    r"url|uri|endpoint|host|domain|file|path|dir|sock|id|arn|name|user|username|header|prefix|type|"
    r"mode|method|provider|algorithm|policy|scopes?|length|limit|size|ttl|timeout|enabled|"
    r"server|issuer|audience|realm|region|backend|version|encoding|format|model|field|column|email|"
    r"count|expiry|days|hours|minutes|seconds"
)
_OF_ANOTHER_KIND = re.compile(
    r"(sort|order|group|primary|foreign|partition|shard|cache|idempotency|public|project|issue|"
    r"object|page|next|\bspace|\brow) (key|token)$|^pwd$|^(no|use|require|skip|enable|disable) "
)
_SWITCH = re.compile(r"[01]|true|false|yes|no|on|off|none|null|basic|bearer|oauth2?", re.IGNORECASE)
_LIKE_A_KEY = 12
_PROSE = ("description", "input_schema")

_PLACEHOLDER = re.compile(r"\{(secrets\.[^}]+|[^\W\d][\w-]*)\}")
_USERINFO = re.compile(r"(\w+)://([^\s/:@]*)(?::([^\s/]*))?@")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)=(?="([^"]*)"|'([^']*)'|([^\s&;#"']*))""")
_HEADER = re.compile(r"""(?:^|["'])([\w-]+): ?(?!\d+$)([^"']+)""")  # Not a host and a port.
_WITH_A_SCHEME = re.compile(r"(?i:(basic)|bearer|token|bot|(?:api-?)?key) +(\S+)")
_WEBHOOK = re.compile(r"https?://[^?#\s]+/([\w-]{16,})/?(?:[?#]|$)")


def credentials_in(value: object, name: str = "") -> Iterator[str]:
    """Yield each credential in a part of a config, whole and in the parts that may be repeated."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            if key not in _PROSE:
                yield from credentials_in(child, name if name.endswith("secrets") else str(key))
    elif isinstance(value, list):
        for child in value:
            yield from credentials_in(child, name)
        for option, argument in pairwise(map(str, value)):
            if option in ("-u", "--user") and ":" in argument:
                yield from _login(*argument.split(":", 1))
            elif re.fullmatch(r"--?[\w-]+", option) and not argument.startswith("-"):
                yield from _by_name(option, argument)
    elif isinstance(value, str | int):
        yield from _by_name(name, str(value))
        yield from _within(str(value))


def credential(text: str) -> Iterator[str]:
    """Yield a value that is known to be a credential, and those of its parts that are too."""
    if _PLACEHOLDER.search(text := text.strip()) or not text:  # Each call has its own.
        return
    if not (with_a_scheme := _WITH_A_SCHEME.fullmatch(text)):
        yield text
        return
    yield with_a_scheme[2]
    with suppress(ValueError):
        if with_a_scheme[1]:
            yield from _login(*base64.b64decode(with_a_scheme[2]).decode().partition(":")[::2])


def holds(value: object, text: str) -> bool:
    """Return whether the text is in any string of this part of a config."""
    if isinstance(value, Mapping | list):
        children = value.values() if isinstance(value, Mapping) else value
        return any(holds(child, text) for child in children)
    return isinstance(value, str) and text in value


def _by_name(name: str, text: str) -> Iterator[str]:
    words = [word.lower() for word in _WORD.findall(name)]
    if "webhook" in name.lower() and (hook := _WEBHOOK.match(text)):
        yield hook[1]
    is_like_a_key = len(text) >= _LIKE_A_KEY
    if not words or _SWITCH.fullmatch(text) or (name == "--key" and not is_like_a_key):
        return  # Many programs sort by a --key, or look one up.
    if _names_one(words, is_like_a_key):
        yield from credential(text)
        if words[-1].startswith("cookie"):
            yield from _cookies(text)


def _names_one(words: list[str], is_like_a_key: bool) -> bool:
    """API_KEY_PROD has the word before its end, but so has TOKEN_BUDGET."""
    if _ABOUT_ONE.fullmatch(words[-1]) or _OF_ANOTHER_KIND.search(" ".join(words)):
        return False
    candidates = words if is_like_a_key else words[-1:]
    return any(map(_PASSWORD.fullmatch, words)) or any(map(_CREDENTIAL.fullmatch, candidates))


def _cookies(header: str) -> Iterator[str]:
    """Among several, a short one such as lang=en is a setting."""
    values = [cookie.partition("=")[2] for cookie in header.split(";")]
    for value in values:
        if len(values) == 1 or len(value) >= _LIKE_A_KEY // 2:
            yield from credential(value)


def _within(text: str) -> Iterator[str]:
    """Look into a URL, a connection string, a line for a shell, or JSON."""
    for scheme, user, password in _USERINFO.findall(text):
        if password or scheme in ("http", "https"):
            yield from credential(password)
            yield from _login(unquote(user), unquote(password))
    for name, *values in _ASSIGNMENT.findall(text):
        for form in {value := "".join(values), unquote(value)}:
            yield from _by_name(name, form)
    for name, value in _HEADER.findall(text):
        yield from _by_name(name, value)
    with suppress(ValueError):
        if text.startswith('{"'):
            yield from credentials_in(json.loads(text))


def _login(user: str, password: str) -> Iterator[str]:
    """Some services take their key as the user's name, with no password or a token one."""
    if not _PLACEHOLDER.search(user + password):
        yield from credential(password if len(password) > 1 else user)
        yield base64.b64encode(f"{user}:{password}".encode()).decode()
