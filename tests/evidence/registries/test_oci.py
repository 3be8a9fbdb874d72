"""Registries filled by the real oras and cosign."""

import base64
import os
import secrets
import subprocess
from types import SimpleNamespace

import pytest

from apeportal.errors import Forbidden
from evidence.formats.dsse import parse_envelope
from evidence.formats.keys import PublicKey
from evidence.formats.statements import APE
from evidence.formats.values import sha256
from evidence.registries import oci, oci_auth
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Credentials, Outcome, log_path
from tests.fakes import HostedRegistry, serving
from tests.programs import program
from tests.servers import docker_registry


@pytest.fixture
def run(tmp_path):
    for name in ("a.log", "b.log", "evidence.json"):
        (tmp_path / name).write_text(f'{{"file": "{name}"}}')

    def in_scratch(line):
        name, *words = line.split()
        environment = os.environ | {"HOME": str(tmp_path), "COSIGN_PASSWORD": ""}
        done = subprocess.run([program(name), *words], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return in_scratch


@pytest.fixture
def name(oci_host):
    return f"{oci_host}/{secrets.token_hex(4)}"


def contents(registry):
    return {entry.path: registry.fetch(entry.path) for entry in registry.list()}


def test_fallback_referrers_and_both_cosign_layouts_are_read(run, name, tmp_path):
    run(f"oras push --plain-http {name}:s1 a.log")
    run(f"oras attach --plain-http --artifact-type application/json {name}:s1 evidence.json")
    run("cosign generate-key-pair")
    subject = f"{name}@" + run(f"oras resolve --plain-http {name}:s1")
    offline = "--key cosign.key --use-signing-config=false --tlog-upload=false --yes --allow-http-registry"
    for bundle in ("true", "false"):
        run(f"cosign attest {offline} --new-bundle-format={bundle} --predicate evidence.json --type {APE} {subject}")
    found = contents(open_registry(f"oci+http://{name}"))
    signed = [data for data in found.values() if b"payload" in data]
    key = {"cosign": PublicKey.from_pem((tmp_path / "cosign.pub").read_bytes())}
    assert [parse_envelope(data).signers(key) for data in signed] == [["cosign"]] * 2
    assert found["s1/a.log"] == b'{"file": "a.log"}'
    assert b'{"file": "evidence.json"}' in found.values()
    assert len(found) == 4


def test_the_referrers_api_is_read_and_an_expired_token_is_renewed(run, oci_host):
    with serving(hosted := HostedRegistry(oci_host)) as host:
        options = f"--plain-http -u {hosted.USER} -p {hosted.PASSWORD}"
        run(f"oras push {options} {host}/hosted:s1 a.log")
        run(f"oras attach {options} --artifact-type application/json {host}/hosted:s1 evidence.json")
        assert run(f"oras repo tags {options} {host}/hosted") == "s1"
        registry = open_registry(f"oci+http://{host}/hosted", Credentials(hosted.USER, hosted.PASSWORD))
        registry.check()
        hosted.tokens.clear()
        assert sorted(path.rpartition("/")[2] for path in contents(registry)) == ["a.log", "evidence.json"]


def test_deleting_a_log_keeps_its_neighbours_and_its_evidence(run, name):
    run(f"oras push --plain-http {name}:both a.log b.log")
    run(f"oras push --plain-http {name}:alone a.log")
    run(f"oras attach --plain-http --artifact-type application/json {name}:alone evidence.json")
    registry, digest = open_registry(f"oci+http://{name}"), sha256(b'{"file": "a.log"}')
    assert {registry.delete(f"{tag}/a.log", digest).outcome for tag in ("both", "alone")} == {Outcome.PENDING}
    assert registry.fetch("both/b.log") == b'{"file": "b.log"}'
    assert "application/json" in run(f"oras discover --plain-http {name}:alone")


def test_a_registry_that_forbids_deletion_is_reported():
    with docker_registry(deletes=False) as host:
        registry = open_registry(f"oci+http://{host}/a")
        path = registry.publish(log_path(sha256(b"log")), b"log")
        outcome, detail = registry.delete(path, sha256(b"log"))
        assert (outcome, "405" in detail, registry.fetch(path)) == (Outcome.REFUSED, True, b"log")


def test_listing_opens_only_some_of_our_own_tags(oci_host, monkeypatch):
    with serving(hosted := HostedRegistry(oci_host)) as host:
        registry = open_registry(f"oci+http://{host}/many", Credentials(hosted.USER, hosted.PASSWORD))
        for data in (b"1", b"2", b"3", b"4"):
            registry.publish(log_path(sha256(data)), data)
        stamps = {entry.path: entry.stamp for entry in registry.list()}
        monkeypatch.setattr(oci, "OWN_TAGS_OPENED", 1)
        hosted.requests.clear()
        assert {entry.path: entry.stamp for entry in registry.list()} == stamps
        assert sum("/manifests/" in request.path for request in hosted.requests) == 1


def test_an_idle_listing_pulls_no_manifest_and_still_sees_a_moved_tag(run, oci_host):
    def listing():
        hosted.requests.clear()
        stamps = {entry.path: entry.stamp for entry in registry.list()}
        return stamps, [one.path[-6:] for one in hosted.requests if one.method == "GET" and "/manifests/" in one.path]

    with serving(hosted := HostedRegistry(oci_host)) as host:
        registry = open_registry(f"oci+http://{host}/idle", Credentials(hosted.USER, hosted.PASSWORD))
        own = registry.publish(log_path(sha256(b"log")), b"log")
        run(f"oras push --plain-http {oci_host}/idle:theirs a.log")
        stamps, pulled = listing()
        assert (stamps[own], pulled) == (f"sha256:{sha256(b'log')}", ["theirs"])
        assert listing() == (stamps, [])
        run(f"oras tag --plain-http {oci_host}/idle:theirs {own}")
        assert listing()[0][own] == stamps["theirs/a.log"]


@pytest.mark.parametrize("count", [999, 1000, 1500, 3000])
@pytest.mark.parametrize("heeds_paging", [True, False])
def test_tags_are_all_listed_without_a_link_header(count, heeds_paging, monkeypatch):
    tags = sorted(f"logs-{sha256(b'%d' % number)}" for number in range(count))

    def answer(request):
        after = [tag for tag in tags if tag > request.query.get("last", [""])[0]]
        return 200, {"tags": after[: int(request.query["n"][0])] if heeds_paging else tags}

    monkeypatch.setattr(oci, "OWN_TAGS_OPENED", 0)
    with serving(answer) as host:
        assert sorted(entry.path for entry in open_registry(f"oci+http://{host}/a").list()) == tags


def test_an_ecr_password_is_renewed_from_an_access_key(monkeypatch, tmp_path):
    passwords = []

    def ecr(request):
        if "Credential=dummykey/" not in request.headers["Authorization"]:
            return 400, {"__type": "UnrecognizedClientException"}
        passwords.append(base64.b64encode(b"AWS:password-%d" % len(passwords)).decode())
        return 200, {"authorizationData": [{"authorizationToken": passwords[-1]}]}

    def registry(request):
        given = request.headers.get("Authorization")
        if not given:
            return 401, {}, {"WWW-Authenticate": 'Basic realm="ecr"'}
        return (200, {"tags": []}) if given == f"Basic {passwords[-1]}" else (403, {"errors": [{"code": "DENIED"}]})

    assert oci_auth.ECR_HOST.fullmatch("123456789012.dkr.ecr.eu-west-1.amazonaws.com")[1] == "eu-west-1"
    monkeypatch.setattr(oci_auth, "ECR_HOST", SimpleNamespace(fullmatch=lambda host: [host, "eu-west-1"]))
    with serving(ecr) as service, serving(registry) as host:
        settings = {
            "ENDPOINT_URL": f"http://{service}",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": tmp_path / "no",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        opened = open_registry(f"oci+http://{host}/a", Credentials("dummykey", "dummysecret"))
        assert opened.check() == ""
        passwords.append("twelve hours later")
        assert (list(opened.list()), len(passwords)) == ([], 3)
        for user, advice in [("AWS", "lasts 12 hours"), ("otherkey", "ecr:GetAuthorizationToken")]:
            with pytest.raises(Forbidden, match=advice):
                open_registry(f"oci+http://{host}/a", Credentials(user, "password-0")).check()
