"""Tools that repeat all that they know, in every way that a tool can say anything."""

import os

from toolkernel import ExecutionContext, Image, ToolError, tool

CREDENTIAL = os.environ.get("SERVICE_TOKEN", "")


def blab(context, password, how, token):
    text = f"{password} {token} {context.secrets.get('key')} {CREDENTIAL} {os.environ['REGION']}"
    context.progress(text, 0.5)
    context.stdout.write(text)
    context.artifacts.add(text, text, text)
    print("logged", CREDENTIAL, context.secrets.get("key"))
    if how in ("fail", "retry"):
        raise ToolError(text, retryable=how == "retry")
    if how == "crash":
        raise ValueError(text)
    if how == "die":
        os._exit(9)
    said = [text] * (60 if how == "large" else 1) + ["x" * 2**20] * (how == "spooled")
    return {"token": token, "said": said, "picture": Image(text.encode(), "image/svg+xml")}


@tool(redact=["/input/password", "/input/cards", "/output/token"], expose_errors=True)
def both(
    context: ExecutionContext,
    password: str,
    how: str = "",
    cards: list[str] | None = None,
    default: str = CREDENTIAL,
) -> dict[str, object]:
    """It redacts places in its input and in its output."""
    return blab(context, password, how, "redacted-output-qzjx")


@tool(redact=["/input/password"], expose_errors=True)
def inward(context: ExecutionContext, password: str, how: str = ""):
    return blab(context, password, how, "none")


@tool(expose_errors=True)
def later(context: ExecutionContext, password: str, how: str = ""):
    """It gets its `redact` by a reload."""
    return blab(context, password, how, "late-output-qzjx")


@tool(expose_errors=True)
def plain(context: ExecutionContext, note: str, how: str = "", sizes: list[int] | None = None):
    return blab(context, note, how, "none")


@tool(redact=["/input/accounts", "/output/token"], unique_by=["/input/order"])
def once(context: ExecutionContext, order: str, accounts: dict[str, int]):
    return blab(context, "none", "", "redacted-output-qzjx")


@tool
def echo(value: str) -> str:
    return value
