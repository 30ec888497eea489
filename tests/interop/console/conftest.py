"""Debian's Chromium, driven by Playwright, on a real server."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.conftest import CONFIG
from tests.support.calls import Session

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def chromium():
    """Playwright holds this thread's event loop, so it must end before another module's tests."""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or pytest.fail("chromium is not installed")
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture
def server(start_server):
    return start_server(CONFIG, http=True)


@pytest.fixture
def session(server):
    return Session(server.client(token="agent"), "s")


@pytest.fixture
def sign_in(chromium, server):
    """A test fails if a script throws, the policy blocks anything, or another host is asked."""
    contexts, faults = [], []

    def sign_in(token, name="", path="", **options):
        contexts.append(context := chromium.new_context(base_url=server.url, **options))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on(
            "request", lambda r: r.url.startswith((server.url, "data:")) or faults.append(r.url)
        )
        page.goto(f"/{path}")
        page.get_by_label("Token").fill(token)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        page.wait_for_selector("html.connected")
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert faults == []
