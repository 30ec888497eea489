"""A webhook's endpoint, which verifies each post with the library of Standard Webhooks."""

import base64
import threading
from queue import Queue

from standardwebhooks import Webhook

from tests.support.endpoint import Endpoint, Recorder
from tests.support.servers import table

SECRET = "whsec_" + base64.b64encode(b"k" * 24).decode()


class Receiver(Recorder):
    def respond(self):
        self.server.is_awake.wait()
        if (status := self.server.status) == 200:
            payload = Webhook(SECRET).verify(self.body, dict(self.headers))
            self.server.taken.put(payload | {"id": self.headers["webhook-id"]})
        self.send(status, {}, b"")


class Inbox(Endpoint):
    def __init__(self):
        super().__init__(Receiver)
        self.status, self.taken, self.is_awake = 200, Queue(), threading.Event()
        self.is_awake.set()

    def config(self, **options):
        return table("[[webhooks]]", url=f"{self.url}/hook?key=hush", secret=SECRET, **options)

    def take(self, count):
        return [self.taken.get(timeout=30) for _ in range(count)]

    def ids(self, count):
        return [payload["data"]["call"]["id"] for payload in self.take(count)]
