"""Access control, through Flask's test client."""

import json

import pytest

from asd_edge.errors import ConfigError
from asd_edge.service.settings import PageSettings
from asd_edge.service.web.access_token import load_or_create_token
from asd_edge.service.web.app import create_app
from asd_edge.service.web.live import LiveState, SiteConfig

PASSWORD = "größer als acht"
TOKEN, API_TOKEN = "t" * 32, "a" * 32


@pytest.fixture
def client(tmp_path):
    def create_client(password=None, address="http://127.0.0.1:9651"):
        live = LiveState()
        live.apply_update(json.dumps({"machines": [], "history_error": None}))
        site = SiteConfig(
            str(tmp_path), "test", address, password, None if password else TOKEN, API_TOKEN
        )
        return create_app(site, live).test_client()

    return create_client


def list_requests(app):
    """Return (method, path) for every route, so that new routes are covered too."""
    values = {"alarm_id": "ab12", "part": "alarm", "filename": "page.css", "name": "north"}
    return [
        (method, rule.build({name: values[name] for name in rule.arguments})[1])
        for rule in app.url_map.iter_rules()
        for method in rule.methods & {"GET", "POST", "PUT"}
    ]


@pytest.mark.parametrize(
    "keys", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": "gw"}, {"url": "https://gw.example"}]
)
def test_a_host_beyond_loopback_needs_a_password(keys):
    with pytest.raises(ConfigError, match="needs a password"):
        PageSettings.from_values(keys)
    assert PageSettings(**keys, password=PASSWORD).read_password() == PASSWORD


def test_a_password_file_may_come_from_windows_but_not_be_empty(tmp_path):
    settings = PageSettings(password_file=str(file := tmp_path / "password"))
    file.write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    assert settings.read_password() == PASSWORD
    file.write_text("\n")
    with pytest.raises(ConfigError, match="8 characters"):
        settings.read_password()


def test_every_route_requires_the_password(client):
    protected_client = client(PASSWORD)
    for method, path in list_requests(protected_client.application):
        response = protected_client.open(
            path, method=method, headers={"Origin": "http://localhost"}
        )
        assert response.status_code == 401, path
    assert protected_client.get("/", auth=("anyone", PASSWORD)).status_code == 200


def test_repeated_wrong_passwords_lock_out_only_that_address(client):
    protected_client = client(PASSWORD)
    assert {protected_client.get("/", auth=("", "guess 0")).status_code for _ in range(20)} == {401}
    codes = [protected_client.get("/", auth=("", f"guess {n}")).status_code for n in range(12)]
    assert codes == [401] * 10 + [429] * 2
    assert protected_client.get("/", auth=("", PASSWORD)).status_code == 429
    other = {"REMOTE_ADDR": "127.0.0.2"}
    assert protected_client.get("/", auth=("", PASSWORD), environ_base=other).status_code == 200


@pytest.mark.parametrize("origin", [None, "null", "http://other.example", "http://localhost:81"])
def test_a_cross_site_post_is_rejected_even_with_the_password(client, origin):
    protected_client, headers = client(PASSWORD), {"Origin": origin} if origin else {}
    codes = {
        protected_client.open(path, method=method, headers=headers, auth=("", PASSWORD)).status_code
        for method, path in list_requests(protected_client.application)
        if method != "GET" and (origin or not path.startswith("/api/"))  # A script sends none.
    }
    assert codes == {403}


@pytest.mark.parametrize(("password", "page_secret"), [(None, TOKEN), ("8 or more", "8 or more")])
def test_the_api_takes_its_token_or_the_secret_of_the_page_as_a_bearer(
    client, password, page_secret
):
    def get_status_code(bearer_token):
        headers = {"Authorization": f"Bearer {bearer_token}"}
        return client(password).get("/api/v1/machines", headers=headers).status_code

    tokens = (API_TOKEN, page_secret, "", "None", "größer", API_TOKEN[:-1])
    assert list(map(get_status_code, tokens)) == [200, 200, 401, 401, 401, 401]


@pytest.mark.parametrize("url", ["https://gw.example", "https://GW.example:443/"])
def test_the_origin_of_the_configured_proxy_is_accepted(client, url):
    protected_client = client(PASSWORD, PageSettings(url=url, password=PASSWORD).address)
    options = {"headers": {"Origin": "https://gw.example"}, "auth": ("", PASSWORD)}
    assert "no history" in protected_client.post("/alarms/ab12/acknowledge", **options).text


def test_another_host_name_for_loopback_is_rejected(client):
    assert client().get(f"/?token={TOKEN}", base_url="http://other.example:9651").status_code == 403
    assert client().get(f"/?token={TOKEN}", base_url="http://[::1]:9651").status_code == 200


def test_a_link_from_another_site_works_but_embedding_does_not(client):
    (logged_in_client := client()).get(f"/?token={TOKEN}")
    for destination, code in (("document", 200), ("audio", 403), ("iframe", 403), ("empty", 403)):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        assert logged_in_client.get("/", headers=headers).status_code == code


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=größer"])
def test_without_a_password_every_route_requires_the_token(client, query):
    anonymous_client, headers = client(), {"Origin": "http://localhost"}
    for method, path in list_requests(anonymous_client.application):
        response = anonymous_client.open(path + query, method=method, headers=headers)
        file_name = "api-token" if path.startswith("/api/") else "page-token"
        assert (response.status_code, file_name in response.text) == (401, True), path


def test_a_browser_moves_the_token_from_the_address_to_a_cookie(client):
    browser = client()
    response = browser.get(f"/?a=1&token={TOKEN}", headers={"Sec-Fetch-Dest": "document"})
    assert response.location == "http://localhost/?a=1"
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert browser.get("/").status_code == 200


def test_the_token_is_private_persistent_and_replaced_if_damaged(tmp_path):
    token, path = load_or_create_token(tmp_path), tmp_path / "page-token"
    assert (load_or_create_token(tmp_path), path.stat().st_mode & 0o777) == (token, 0o600)
    path.write_text("")
    path.chmod(0o644)
    assert token != load_or_create_token(tmp_path) == path.read_text().strip() != ""
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_unwritable_state_directory_gives_a_temporary_token(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert len(load_or_create_token(tmp_path / "file")) == 32
    assert "will change at the next start" in caplog.text
