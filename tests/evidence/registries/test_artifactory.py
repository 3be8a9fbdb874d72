"""The real `jf` drives the fake, which shows that the fake suits JFrog's client, not that it matches a server."""

import os
import subprocess

import pytest

from apeportal.errors import Invalid, NotFound
from evidence.formats.dsse import parse_envelope
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import APE, STATEMENT_V1
from evidence.formats.values import sha256
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Credentials, Outcome, evidence_path
from reviews.demo.producer import Producer
from tests.programs import program


def opened(fake, path="agents"):
    return open_registry(f"artifactory+http://{fake.host}/{path}", Credentials(secret=fake.TOKEN))


def test_what_jf_uploads_and_attests_is_read(artifactory, tmp_path):
    key = PrivateKey.generate()
    for name, data in {"key.pem": key.pem, "key.pub": key.public.pem.encode(), "s.json": b'{"a": 1}'}.items():
        (tmp_path / name).write_bytes(data)
    quiet = {"JFROG_CLI_REPORT_USAGE": "false", "JFROG_CLI_AVOID_NEW_VERSION_WARNING": "true", "CI": "true"}
    environment = os.environ | quiet | {"HOME": str(tmp_path), "JFROG_CLI_HOME_DIR": str(tmp_path / "jf")}
    server, subject = f"--access-token {artifactory.TOKEN} --url http://{artifactory.host}/", "agents/team/s.json"
    for line in (
        f"rt upload {server}artifactory --flat s.json {subject}",
        f"evd create {server} --subject-repo-path {subject} --predicate s.json --predicate-type {APE} --key key.pem",
        f"evd verify {server} --subject-repo-path {subject} --public-keys key.pub",
    ):
        done = subprocess.run([program("jf"), *line.split()], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
    registry = opened(artifactory, "agents/team?evidence=on")
    log, envelope = (registry.fetch(entry.path) for entry in registry.list())
    assert (log, parse_envelope(envelope).signers({"ci": key.public})) == (b'{"a": 1}', ["ci"])
    assert list(opened(artifactory, "agents/tea?evidence=on").list()) == []


def test_a_folder_is_never_deleted_and_a_refusal_is_reported(artifactory):
    artifactory.files["agents/a/log"] = b"log"
    opened(artifactory).delete("a", sha256(b"log"))
    artifactory.deletes = False
    outcome, detail = opened(artifactory).delete("a/log", sha256(b"log"))
    assert (outcome, "No permission to delete" in detail) == (Outcome.REFUSED, True)
    assert artifactory.files == {"agents/a/log": b"log"}


def test_a_misspelled_repository_is_not_an_empty_one(artifactory):
    with pytest.raises(NotFound):
        list(opened(artifactory, "agnets").list())


def test_an_older_evidence_service_works_with_plain_files(artifactory):
    artifactory.version, artifactory.has_entities, artifactory.has_revocation = b"7.646.1", False, False
    registry = opened(artifactory, "agents?evidence=on")
    assert "7.1269.0" in registry.check()
    envelope = Producer().sign({"_type": STATEMENT_V1, "subject": [{"digest": {"gitCommit": "c" * 40}}]})
    path = registry.publish(evidence_path(sha256(envelope)), envelope)
    assert [entry.path for entry in registry.list()] == [path] == [evidence_path(sha256(envelope))]


def test_the_check_fails_where_listing_would(artifactory):
    artifactory.version, artifactory.has_entities = b"", False
    with pytest.raises(Invalid, match=r"entityType.*7\.1269\.0"):
        opened(artifactory, "agents?evidence=on").check()
