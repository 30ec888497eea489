from decimal import Decimal

from pydantic import BaseModel

from toolkernel import tool


class Line(BaseModel):
    price: Decimal


def convert(amounts: list[Decimal], line: Line, nearest: list[float], whole: list[int]):
    return {"amounts": amounts, "price": line.price, "nearest": nearest, "whole": whole}


@tool
def in_process(amounts: list[Decimal], line: Line, nearest: list[float], whole: list[int]):
    return convert(amounts, line, nearest, whole)


@tool(isolation="thread")
def in_thread(amounts: list[Decimal], line: Line, nearest: list[float], whole: list[int]):
    return convert(amounts, line, nearest, whole)


@tool
async def in_line(amounts: list[Decimal], line: Line, nearest: list[float], whole: list[int]):
    return convert(amounts, line, nearest, whole)


@tool
def echo(**arguments):
    return arguments


@tool(redact=["/input/pin", "/output/pin"])
async def masked(**arguments):
    return arguments


@tool(unique_by=["/input/id"])
async def pay(id: Decimal) -> str:
    return str(id)


@tool
async def asked(**arguments):
    return arguments
