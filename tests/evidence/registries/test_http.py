import time
from email.utils import formatdate

import pytest

from apeportal.errors import Forbidden, Invalid, TooLarge, Unavailable
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Credentials
from tests.fakes import serving


def artifactory_at(host):
    return open_registry(f"artifactory+http://{host}/agents", Credentials(secret="dummy"))


def test_credentials_do_not_follow_a_redirect_to_another_origin():
    with (
        serving(lambda request: (200, request.headers.get("Authorization", "none").encode())) as storage,
        serving(lambda _: (302, b"", {"Location": f"http://{storage}/blob"})) as host,
    ):
        assert artifactory_at(host).fetch("a") == b"none"
        assert artifactory_at(storage).fetch("a") == b"Bearer dummy"


def test_neither_a_next_page_nor_a_challenge_from_another_origin_gets_credentials():
    seen = []

    def elsewhere(request):
        seen.append(request.headers.get("Authorization"))
        return 401, {}, {"WWW-Authenticate": f'Bearer realm="http://{other}/token"'}

    def registry(request):
        if "Authorization" not in request.headers:
            return 401, {}, {"WWW-Authenticate": 'Basic realm="test"'}
        return 200, {"tags": []}, {"Link": f'<http://{other}/more>; rel="next"'}

    with serving(elsewhere) as other, serving(registry) as host, pytest.raises(Forbidden):
        list(open_registry(f"oci+http://{host}/a", Credentials("me", "dummy")).list())
    assert seen == [None]


@pytest.mark.parametrize("credentials", [Credentials(secret="hunter2"), Credentials("me", 'hunter2"')])
def test_credentials_that_a_server_quotes_stay_out_of_the_error(credentials):
    def quoting(request):
        return 401, {"errors": [{"message": f"{request.headers['Authorization']} or {credentials.secret} is bad"}]}

    with serving(quoting) as host, pytest.raises(Forbidden, match=r" \[secret\] or \[secret\] is bad"):
        open_registry(f"artifactory+http://{host}/agents", credentials).check()


def test_retry_after_is_honoured_in_seconds_and_as_a_date(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(time, "time", lambda: 1000)
    answers = [
        (429, b"", {"Retry-After": "7"}),
        (503, b"", {"Retry-After": formatdate(1012)}),
        (502, b""),
        (200, b"ok"),
    ]
    with serving(lambda _: answers.pop(0)) as host:
        assert artifactory_at(host).fetch("a") == b"ok"
    assert waits == [7, 12, 1]


def test_a_redirected_upload_is_not_taken_for_a_success():
    with serving(lambda _: (302, b"", {"Location": "/login"})) as host, pytest.raises(Invalid, match="302"):
        open_registry(f"http://{host}", Credentials(secret="dummy")).publish("logs/a", b"log")


def test_a_sign_in_page_is_not_an_empty_listing():
    with serving(lambda _: (200, b"<html>Sign in</html>")) as host, pytest.raises(Unavailable, match="JSON"):
        list(artifactory_at(host).list())


def test_a_file_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("evidence.formats.json_records.LARGEST_FILE", 10)
    with serving(lambda _: (200, b"x" * 11)) as host, pytest.raises(TooLarge):
        artifactory_at(host).fetch("a")
