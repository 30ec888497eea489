"""Starts Debian's Chromium and Firefox, and speaks WebDriver BiDi to them."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import httpx2
from websockets.sync.client import connect

from tests.support.calls import eventually

CHROMIUM_ARGUMENTS = [
    "--no-sandbox",  # It cannot start as root otherwise.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-smooth-scrolling",
    "--force-prefers-reduced-motion",
    "--in-process-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {
    # It reports nothing, updates nothing, and can look up no other host.
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "focusmanager.testmode": True,  # Otherwise a window without a screen never has the focus.
    # These save time.
    "dom.ipc.processPrelaunch.enabled": False,
    "general.smoothScroll": False,
    "ui.prefersReducedMotion": 1,
    "toolkit.legacyUserProfileCustomizations.stylesheets": True,
}


class BrowserError(Exception):
    pass


class Browser:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self.events = []

    def send(self, method, **params):
        id = next(self._ids)
        self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60))).get("id") != id:
            self.events.append(message)
        if message["type"] == "error":
            raise BrowserError(f"{method}: {message['error']}: {message['message']}")
        return message["result"]


@contextmanager
def chromium(home):
    binary = shutil.which("chromium-headless-shell")
    assert binary, "chromium-headless-shell is not installed"
    with _running(["chromedriver", "--port=0"], home, r"successfully on port (\d+)") as port:
        options = {"binary": binary, "args": [*CHROMIUM_ARGUMENTS, f"--user-data-dir={home}"]}
        wanted = {"alwaysMatch": {"webSocketUrl": True, "goog:chromeOptions": options}}
        with httpx2.Client(trust_env=False, timeout=60) as http:
            answer = http.post(f"http://127.0.0.1:{port}/session", json={"capabilities": wanted})
        assert answer.is_success, answer.text
        with _connected(answer.json()["value"]["capabilities"]["webSocketUrl"]) as browser:
            yield browser


@contextmanager
def firefox(home):
    lines = [f'user_pref("{k}", {json.dumps(v)});' for k, v in FIREFOX_PREFERENCES.items()]
    (home / "user.js").write_text("\n".join(lines))
    # Its own toolbars take longer to draw than the pages do.
    (home / "chrome").mkdir()
    (home / "chrome/userChrome.css").write_text("#navigator-toolbox { display: none !important }")
    command = ["firefox-esr", "--headless", "--profile", home, "--remote-debugging-port=0"]
    # The first of these lets a release take `services.settings.server`.
    env = {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}
    with (
        _running(command, home, r"BiDi listening on (ws:\S+)\n", **env) as url,
        _connected(f"{url}/session") as browser,
    ):
        browser.send("session.new", capabilities={})
        yield browser


@contextmanager
def _running(command, home, announcement, **env):
    """Yield what the program announces, and then end it with all that it has started."""
    log = home / "output.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=os.environ | {"HOME": str(home), **env},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield eventually(lambda: re.search(announcement, log.read_text()), 120)[1]
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _connected(url):
    with connect(url, proxy=None, max_size=None, ping_interval=None) as socket:
        yield Browser(socket)
