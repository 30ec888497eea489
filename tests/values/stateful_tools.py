"""Tools whose names start with `kept_` use state that some tool changes. The others do not."""

import heapq
import logging
import os
import threading
from dataclasses import dataclass, field
from functools import partial

from tests.values import stateful_helpers as helpers
from toolkernel import tool

log = logging.getLogger(__name__)
NOTES, RATES, HEAP, client = {}, {"eur": 1}, [], None
total, seen = 0, None
PER_THREAD = threading.local()


class Cart:
    def __init__(self):
        self.items = []

    @tool
    def kept_add(self, item: int) -> int:
        self._store(item)
        return os.getpid()

    @tool
    async def kept_items(self) -> list[int]:
        return sorted(self.items)

    def _store(self, item):
        self.items.append(item)


@dataclass(slots=True)
class Orders:
    by_id: dict = field(default_factory=dict)

    @tool
    def kept_ship(self, id: str) -> None:
        order = self.by_id.get(id)
        order["shipped"] = True


class Service:
    def update(self, id):
        return id


class Gateway:
    def __init__(self):
        self.service, self.defaults, self.log = Service(), {}, None

    @tool
    def free_update(self, id: str) -> str:
        options = dict(self.defaults)
        options.update(id=id)
        return self.service.update(id)

    @tool
    def free_connect(self) -> None:
        if self.log is None:
            self.log = logging.getLogger("gateway")


class Till:
    cart = None

    @tool
    def kept_open(self) -> None:
        if self.cart is None:
            self.cart = Cart()


def counter():
    count = 0

    @tool
    def kept_count() -> int:
        nonlocal count
        count += 1
        return count

    @tool
    def kept_peek() -> int:
        return count

    return kept_count, kept_peek


cart, orders, gateway, till = Cart(), Orders(), Gateway(), Till()
kept_count, kept_peek = counter()


@tool
def kept_size() -> int:
    return len(cart.items)


@tool
def kept_note(key: str) -> None:
    NOTES[key] = True


@tool
def kept_spend(amount: int) -> None:
    global total
    total += amount


def push(priority: int, item: int) -> None:
    heapq.heappush(HEAP, (priority, item))


kept_push = tool(partial(push, priority=1), name="kept_push")


@tool
def free_rate(currency: str) -> int:
    global client
    if client is None:
        client = Service()
    log.debug("%s", currency)
    os.environ["LAST"] = currency
    return os.getpid() * RATES[currency]


@tool
def free_declared(currency: str) -> int:
    global RATES
    return RATES[currency]


@tool
def free_copy() -> dict:
    rates = RATES
    rates = dict(rates)
    rates["usd"] = 2
    return rates


@tool
def free_thread(name: str) -> None:
    PER_THREAD.name = name


@tool
def free_service() -> object:
    global client
    if client is not None:
        return client
    client = Service()
    return client


@tool
def kept_see(item: int) -> None:
    global seen
    if seen is None:
        seen = set()
    seen.add(item)


@tool
def kept_visit(page: str) -> None:
    helpers.VISITS.append(page)
    helpers.last = page


@tool
def kept_last() -> str:
    return helpers.last_page()


@tool
def free_slug(page: str) -> str:
    return helpers.slug(page)
