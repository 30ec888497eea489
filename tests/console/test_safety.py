"""Who gets into the console, and what a model, a tool or another site cannot make it do."""

import ssl
from urllib.parse import quote

import pytest

from tests.support.browser import Browser, addresses, text_of
from tests.support.calls import Session
from tests.support.certificates import Certificates
from tests.support.servers import rule, token
from toolkernel import ExecutionContext
from toolkernel_server.transports.http.console.routes import ACTIONS, PAGES

MARKUP = "\"'><img src=x onerror=alert(1)>{{7*7}}"


def ask(session, input=None, **options):
    session.submit("echo", {"ask": True, **(input or {})}, id="c", wait=False, **options)
    return f"?id=c&session={session.id}"


def test_signing_in_leads_back_to_the_page_and_signing_out_ends_it(server, session):
    browser, page = Browser(server), f"call{ask(session)}"
    asked = browser.http.get(page)
    assert asked.status_code == 401 and session.id not in text_of(asked)
    [form] = addresses(asked, "sign-in")
    refused = browser.post(form, token="wrong")
    assert "not known" in text_of(refused) and addresses(refused, "sign-in") == [form]
    signed_in = browser.post(form, token="boss")
    assert str(signed_in.url).endswith(page)
    assert "HttpOnly; SameSite=Lax" in signed_in.history[0].headers["set-cookie"]
    rpc = browser.http.post("/toolkernel.v1.KernelService/GetCaller", json={})
    assert rpc.status_code == browser.post("sign-out").status_code == 401


@pytest.mark.parametrize("back", ["//example.invalid", "https://example.invalid/", "./decide"])
def test_signing_in_leads_only_to_a_page_of_the_console(server, back):
    response = Browser(server).post(f"sign-in?back={quote(back)}", token="boss")
    assert response.history[0].headers["location"] == "./"


def test_the_printed_address_signs_a_person_in(start_server):
    server = start_server(rule('tool == "echo"', "approve"), http=True)
    decide, browser = f"decide{ask(Session(server.client(), 's'))}", Browser(server)
    assert "not the one that this server printed" in text_of(browser.http.get("/?token=old"))
    assert not addresses(browser.page("/"), "decide")
    assert browser.post(decide, decision="approve").status_code == 403
    assert browser.post("sign-in", token="wrong").status_code == 401
    inbox = browser.page(server.console_url)
    assert "token" not in str(inbox.url) and addresses(inbox, "decide")
    assert "Approved by anonymous" in text_of(browser.post(decide, decision="approve"))


def test_a_configured_token_is_not_taken_from_an_address(server):
    assert server.console_url == f"{server.url}/"
    assert Browser(server).http.get("/?token=boss").status_code == 401


def test_a_proxys_header_or_a_certificate_needs_no_signing_in(server, start_server, tmp_path):
    assert server.http("boss").get("/").is_success
    certificates = Certificates(tmp_path)
    mutual = start_server(certificates.mutual_config(), http=True)
    context = ssl.create_default_context(cafile=certificates.ca_file)
    context.load_cert_chain(*certificates.issue("agent.test").values())
    assert "agent.test" in mutual.http(verify=context).get("/calls").text


def test_a_revoked_token_is_signed_out(start_server):
    root = token("root", roles=["operate"], all_scopes=True)
    browser = Browser(server := start_server(root + token("boss"), http=True), "boss")
    server.configure(root)
    server.client(token="root").reload()
    assert browser.http.get("/").status_code == 401


def test_no_form_is_taken_from_another_origin(start_server):
    friend = "https://app.example.invalid"
    server = start_server(rule('tool == "echo"', "approve"), http=True, http_origins=[friend])
    query, browser = ask(session := Session(server.client(), "s")), Browser(server)
    browser.page(server.console_url)
    for path in (*ACTIONS, "sign-in", "sign-out"):
        assert browser.http.get(path + query).status_code == 405
        for origin in (None, "null", friend, "http://127.0.0.1:1"):
            headers = {"origin": origin} if origin else {}
            forged = browser.http.post(path + query, data={"decision": "deny"}, headers=headers)
            assert forged.status_code == 403, (path, origin)
    assert session.get().call.state == "awaiting_approval"


def test_every_page_has_the_strict_policy(admin):
    for path in PAGES:
        headers = admin.http.get(f"/{path}").headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and headers["cache-control"] == "no-store"


def test_what_a_model_or_a_tool_wrote_stays_text(server, admin):
    session = Session(server.client(token="agent"), MARKUP)
    context = ExecutionContext(session_id=MARKUP, caller_id=MARKUP, assistant_message=MARKUP)
    session.submit("echo", {"ask": MARKUP, MARKUP: 1}, id=MARKUP, context=context, wait=False)
    session.execute(MARKUP, MARKUP, metadata={MARKUP: MARKUP})
    session.execute("fail", {"message": MARKUP})
    session.client.record_model_view(MARKUP.encode(), session_id=MARKUP, turn=0, part=MARKUP)
    task = {"id": MARKUP, "title": MARKUP, "tool_name": "fail", "input": {"message": MARKUP}}
    session.client.plans.run({"id": MARKUP, "tasks": [task]}, run_id=MARKUP, context=context)
    unvisited, visited = ["", f"calls?tool={quote(MARKUP)}", "plans"], set()
    while unvisited:
        visited.add(url := unvisited.pop())
        page = admin.http.get(f"/{url}")
        assert page.status_code < 500 and "<img src=x" not in page.text, url
        for path in ("call", "session", "view", "run", "ledger", "tool"):
            unvisited += set(addresses(page, path)) - visited - set(unvisited)
    assert len({url.partition("?")[0] for url in visited}) == 9
    assert MARKUP in admin.read("/")
    session.cancel()


def test_an_approver_sees_invisible_characters_and_every_digit(server, session):
    hidden = "a\u202eb\u200bc\ufe0fd\U000e0041e\u3164f\u00a0g"
    ask(session, {"to": hidden, "cents": 2**70 + 1, "name": "né 😀❤️"})
    page = Browser(server, "boss").page("/")
    spelt = "a⟨U+202E⟩b⟨U+200B⟩c⟨U+FE0F⟩d⟨U+E0041⟩e⟨U+3164⟩f⟨U+00A0⟩g"
    assert all(each in text_of(page) for each in (spelt, str(2**70 + 1), "né 😀❤️", "invisible"))
    assert "<mark>⟨U+202E⟩</mark>" in page.text and "\u202e" not in page.text


def test_a_long_input_is_never_approved_unseen(admin, session):
    query = ask(session, {"text": "x" * 100_000 + "the end"})
    assert not addresses(admin.page("/"), "decide")
    page = admin.page(f"call{query}")
    assert "the end" in page.text and addresses(page, "decide")


def test_an_artifact_is_never_a_page(admin, session):
    id = session.execute("save", {"data": "<script>alert(1)</script>"}).artifacts[0].id
    for claimed in ("text/html", "image/svg+xml", "image/png\r\nx: y"):
        response = admin.page("artifact", id=id, type=claimed, name='a"\r\nb.html')
        assert response.text == "<script>alert(1)</script>"
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["content-disposition"].startswith("attachment;")
        assert "sandbox" in response.headers["content-security-policy"]
    assert admin.http.get("artifact?id=nope").status_code == 404


def test_values_are_masked_as_anywhere_else(server, admin, session):
    session.execute("log_in", {"password": "hunter2"}, id="c")
    for page in (f"call?id=c&session={session.id}", f"session?id={session.id}"):
        assert "hunter2" not in admin.read(page)
        assert "hunter2" in Browser(server, "agent").read(page)


def test_it_offers_and_does_only_what_the_roles_allow(server, session):
    query = ask(session)
    pages = (f"call{query}", f"session?id={session.id}", "tool?name=echo")
    offers = {"boss": {"decide"}, "agent": {"cancel", "cancel-session", "try"}}
    offers["root"] = {"decide", "cancel", "cancel-session", "erase", "disable"}
    for who, expected in offers.items():
        browser = Browser(server, who)
        shown = [browser.page(f"{page}&scope=acme") for page in pages]
        assert {each for each in ACTIONS for page in shown if addresses(page, each)} == expected
    assert Browser(server, "agent").post(f"decide{query}", decision="approve").status_code == 403
    assert Browser(server, "boss").post(f"cancel{query}").status_code == 403


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("call?id=nope", 404, "not recorded"),
        ("call?id=c&turn=99999999999", 400, "Turn in the address"),
        ("call?id=%ff", 400, "cannot be read"),
        ("call?id=%00", 400, "NUL"),
        ("calls?from=noon", 400, "such as"),
        ("calls?outcome=fine", 400, "must be one of"),
        ("calls?page=x", 400, "Page_token"),
        ("calls?scope=other", 403, "signed in to 'acme'"),
        ("session", 400, "names no session"),
        ("run?id=nope", 404, "nope"),
        ("tool?name=nope", 404, "no tool named"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(admin, url, status, cause):
    response = admin.http.get(url)
    assert response.status_code == status and cause in text_of(response)
    assert addresses(response, "calls")
