"""A config's credentials are told from its ordinary settings."""

import pytest

from tests.support.servers import executor, table
from toolkernel_server.config.loading import read_config
from toolkernel_server.config.secrets import credentials_in


@pytest.mark.parametrize(
    "table",
    [
        {"headers": {"Authorization": "Bearer hush"}},
        {"headers": {"Proxy-Authorization": "Basic YW5uOmh1c2g="}},
        {"headers": {"Cookie": "sid=hush"}},
        {"headers": {"X-API-Key": "hush"}},
        {"headers": {"Ocp-Apim-Subscription-Key": "hush"}},
        {"url": "https://shop.example/items/{id}?page={page}&api_key=hush"},
        {"url": "https://shop.example/?accessToken=h%75sh"},
        {"url": "https://ann:hush@shop.example"},
        {"url": "https://hush@shop.example"},
        {"oauth": {"client_id": "kernel", "client_secret": "hush"}},
        {"listing_secrets": {"anything": "hush"}},
        {"api_key": "hush"},
        {"env": {"PGPASSWORD": "hush"}},
        {"env": {"DB_PASSWORD_PROD": "hush"}},
        {"env": {"GITHUB_PAT": "hush"}},
        {"env": {"DATABASE_URL": "postgres://app:hush@db/app"}},
        {"env": {"CONNECTION": "Server=db;User Id=app;Password=hush;"}},
        {"env": {"ACCOUNT": '{"type": "service", "private_key": "hush"}'}},
        {"command": ["server", "--token", "hush"]},
        {"command": ["server", "--api-key=hush"]},
        {"command": ["docker", "run", "-e", "SLACK_BOT_TOKEN=hush"]},
        {"command": ["mcp-remote", "--header", "Authorization:Bearer hush"]},
        {"argv": ["curl", "-u", "ann:hush"]},
        {"argv": ["sh", "-c", "curl -H 'X-Auth-Token: hush' {url}"]},
    ],
    ids=str,
)
def test_a_credential_is_found_by_its_name_or_its_place(table):
    assert "hush" in set(credentials_in(table))


def test_an_ordinary_setting_is_not_one():
    env = {
        "LOG_LEVEL": "debug",
        "REGION": "prod",
        "MAX_TOKENS": "4096",
        "TOKEN_BUDGET": "9000",
        "AUTH_MODE": "strict",
        "USE_AUTH": "true",
        "SORT_KEY": "name",
        "PWD": "/srv",
        "PASSWORD_ROTATION_DAYS": "90",
        "SECRETS_BACKEND": "vault",
        "TOKEN_ENCODING": "cl100k_base_v2",
        "JWT_ISSUER": "https://idp.example",
        "AUTH_SERVER": "login.internal",
        "CONFLUENCE_SPACE_KEY": "ENG",
        "FOREIGN_KEY": "user_id",
        "KEY_FILE": "server.key",
        "TOKEN_URL": "https://idp.example/token",
        "AUTHOR": "Ann",
        "KEYBOARD": "us",
        "MONKEY": "yes please",
        "DATABASE_URL": "postgres://app@db/app",
    }
    settings = {
        "env": env,
        "headers": {"Accept": "text/plain", "Authorization": "Bearer {secrets.key}"},
        "url": "https://shop.example/?key={key}&lang=en",
        "argv": ["sort", "--key", "2", "--token", "--verbose", "--no-auth", "list"],
        "target": "auth:50051",
        "description": "password=whatever the user says",
    }
    assert set(credentials_in(settings)) == set()
    assert "en" not in set(credentials_in({"Cookie": "lang=en; sid=long-enough"}))


def test_a_variable_is_one_by_its_name_for_the_executor_that_uses_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hush")
    hook = {"url": f"https://chat.example/{'h' * 24}", "secret": "whsec_" + "c" * 32}
    (file := tmp_path / "toolkernel.toml").write_text(
        table("[server]", store="postgresql://app@db/app?password=stored")
        + executor("http", url="https://shop.example/bot${SHOP_TOKEN}/${REGION:-prod}")
        + executor("http", url="https://other.example")
        + table("[[webhooks]]", **hook)
    )
    config = read_config(file)
    assert [config.credentials_of(each) for each in config.settings.executors] == [{"hush"}, set()]
    assert config.credentials() == {"hush", "stored", "h" * 24, hook["secret"]}
