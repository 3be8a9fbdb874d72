"""What every kind of registry promises."""

import secrets

import pytest

from apeportal.errors import Forbidden, Invalid, NotFound, Unavailable
from evidence.formats.values import sha256
from evidence.records.logs import body
from evidence.records.models import Envelope, Log
from evidence.registries import http, s3
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Ability, Credentials, Outcome, evidence_path, log_path
from reviews.demo.producer import Producer, commit_subject, process_statement
from tests.fakes import FakeArtifactory, HostedRegistry, serving
from tests.portal import a_run
from tests.programs import free_port
from tests.servers import S3_KEY, S3_SECRET, s3_client

STORES = ["folder", "s3", "s3-versioned", "oci", "oci-hosted", "artifactory", "artifactory-evidence"]
stores = pytest.mark.parametrize("place", STORES, indirect=True)
everything = pytest.mark.parametrize("place", [*STORES, "portal"], indirect=True)


@pytest.fixture
def place(request, tmp_path, monkeypatch):
    """The URL and credentials of an empty registry."""
    kind, need = request.param, request.getfixturevalue
    monkeypatch.setattr(s3, "PAGE_SIZE", 2)
    if kind == "folder":
        yield str(tmp_path), Credentials()
    elif kind.startswith("s3"):
        if kind == "s3-versioned":
            enabled = {"Status": "Enabled"}
            s3_client(need("s3_endpoint")).put_bucket_versioning(Bucket=need("bucket"), VersioningConfiguration=enabled)
        yield f"s3://{need('bucket')}/team a/?endpoint={need('s3_endpoint')}", Credentials(S3_KEY, S3_SECRET)
    elif kind == "oci":
        yield f"oci+http://{need('oci_host')}/team/{secrets.token_hex(4)}", Credentials()
    elif kind == "oci-hosted":
        with serving(hosted := HostedRegistry(need("oci_host"))) as host:
            yield f"oci+http://{host}/{secrets.token_hex(4)}", Credentials(hosted.USER, hosted.PASSWORD)
    elif kind == "portal":
        yield need("server"), Credentials(secret=need("portal").token("collector"))
    else:
        ending = "?evidence=on" if kind.endswith("evidence") else "/team a"
        yield f"artifactory+http://{need('artifactory').host}/agents{ending}", Credentials(secret=FakeArtifactory.TOKEN)


@pytest.fixture
def registry(place):
    return open_registry(*place)


def files(count):
    made = {}
    for run in (a_run() for _ in range(count)):
        envelope = Producer().sign(process_statement(commit_subject(secrets.token_hex(20)), [run]))
        made |= {log_path(run.digest): run.data, evidence_path(sha256(envelope)): envelope}
    return made


def contents(registry):
    if Ability.READ in registry.abilities:
        return sorted(registry.fetch(entry.path) for entry in registry.list())
    return sorted([*map(body, Log.objects.all()), *(bytes(envelope.body) for envelope in Envelope.objects.all())])


@everything
def test_what_is_published_twice_is_held_once_byte_for_byte(registry):
    registry.check()
    assert contents(registry) == []
    published = files(3)
    first, second = ([registry.publish(path, data) for path, data in published.items()] for _ in range(2))
    assert first == second
    assert contents(registry) == sorted(published.values())


@everything
def test_its_url_opens_the_same_registry(registry, place):
    assert open_registry(registry.url, place[1]).url == registry.url


@stores
def test_a_listing_names_each_published_path_with_a_steady_stamp(registry):
    paths = [registry.publish(path, data) for path, data in files(3).items()]
    listed = sorted(registry.list())
    assert [entry.path for entry in listed] == sorted(paths)
    assert all(entry.stamp for entry in listed)
    assert sorted(registry.list()) == listed


@stores
def test_deleting_removes_only_the_file_with_that_digest_and_may_be_repeated(registry):
    doomed, other = a_run(), a_run()
    path, other_path = (registry.publish(log_path(run.digest), run.data) for run in (doomed, other))
    registry.delete(other_path, sha256(b"another log"))
    expected = Outcome.GONE if registry.kind in ("Folder", "S3") else Outcome.PENDING
    assert [registry.delete(path, doomed.digest).outcome for _ in range(2)] == [expected] * 2
    assert contents(registry) == [other.data]
    with pytest.raises(NotFound):
        registry.fetch(path)


@pytest.mark.parametrize("place", ["s3", "oci-hosted", "artifactory", "portal"], indirect=True)
def test_wrong_credentials_are_refused_rather_than_read_as_empty(place):
    url, credentials = place
    registry, run = open_registry(url, credentials._replace(secret="wrong")), a_run()
    attempts = [registry.check, lambda: registry.publish(log_path(run.digest), run.data)]
    for attempt in attempts + [lambda: list(registry.list())] * (Ability.READ in registry.abilities):
        with pytest.raises(Forbidden):
            attempt()


@pytest.mark.parametrize(
    "url", ["oci+http://{}/a", "artifactory+http://{}/a", "http://{}", "s3://bucket?endpoint=http://{}"]
)
def test_a_registry_that_is_down_is_unavailable(url, monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0)
    monkeypatch.setattr(s3, "ATTEMPTS", 1)
    with pytest.raises(Unavailable, match="cannot be reached"):
        open_registry(url.format(f"127.0.0.1:{free_port()}"), Credentials("dummy", "dummy")).check()


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("ftp://127.0.0.1/a", "not a kind of registry"),
        ("oci://me:hunter2@127.0.0.1/a", "Leave the credentials out"),
        ("s3://bucket?endpoint=http://me:hunter2@127.0.0.1", "Leave the credentials out"),
        ("s3://bucket?secret=hunter2", "no option 'secret'"),
        ("oci://127.0.0.1/a:latest", "no tag"),
        ("oci://127.0.0.1:port/a", "host or port"),
        ("artifactory://127.0.0.1", "Name one repository"),
    ],
)
def test_a_wrong_url_is_explained_without_repeating_a_secret(url, complaint):
    with pytest.raises(Invalid, match=complaint) as refusal:
        open_registry(url)
    assert "hunter2" not in str(refusal.value)
