"""A tool whose schema has every shape that the Try form has a control for."""

from typing import Literal

import pydantic

from toolkernel import tool


class Address(pydantic.BaseModel):
    street: str
    zip: str = pydantic.Field("00000", pattern="^[0-9]{5}$", description="It has five digits.")


class Line(pydantic.BaseModel):
    sku: str
    qty: int = pydantic.Field(1, gt=0)
    parts: list["Line"] = []


class Card(pydantic.BaseModel):
    kind: Literal["card"]
    number: int


class Invoice(pydantic.BaseModel):
    kind: Literal["invoice"]
    number: int


@tool(redact=["/input/payment/number", "/input/extra/pin", "/input/tags/0"])
async def ship(
    to: Address,
    lines: list[Line],
    bill_to: Address | None = None,
    speed: Literal["slow", "fast"] = "slow",
    is_gift: bool = False,
    weight: float | None = None,
    tags: list[str] | None = None,
    payment: Card | Invoice | None = None,
    extra: dict[str, str] | None = None,
) -> str:
    return "shipped"
