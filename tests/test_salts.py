"""Stored values depend on these HMAC salts. Some look like module paths, and none may ever change with one."""

import uuid

import pytest

from apeportal.storage.ownership import proof_of, seal_path
from apeportal.storage.secrets import reveal
from apeportal.workspaces.models import Workspace
from evidence.records.copies import hidden_path
from evidence.runtime.findings import keyed_hash
from reviews.assessments.findings import document_marks
from reviews.operations.backup_files import _chunk_key
from reviews.retention.ledger import mark

SECRET, PORTAL = "0123456789abcdef0123456789abcdef0123456789abcdef01", uuid.UUID(int=1)


@pytest.fixture(autouse=True)
def root_secret(settings):
    settings.SECRET_KEY = SECRET


def test_values_that_release_0_1_0_stored_are_recognised():
    concealed = (
        "41504501342f7f24e5dc8c637765f95365e8e9503e0368cd0b6f4f6f81dcacd6aaa3a00df3a54b89d2a8708482c542cd697cbf540f34"
    )
    assert reveal(bytes.fromhex(concealed)) == b"a signing key"
    assert mark("session-1") == "36ed0861f8460a0e"
    assert document_marks(Workspace(uuid=PORTAL), ["agents.md"]) == [7717615819307600049]
    assert keyed_hash(b"an event") == "8df78c52192a265e56a0635d1b840c4878ab1f4f382794a632032e79cf7ad55f"


def test_the_store_the_ledger_and_backups_keep_their_keys():
    assert proof_of(PORTAL, SECRET) == "33ba7cb94b7fe3c5b85f3e2d79dcccc2f4a2e2151ed2df88b10eca80aae62465"
    assert seal_path(PORTAL, SECRET, "ledger/a.json", b"{}")[-32:] == "aa3ea1fe57b14f0b01dc323af70297eb"
    assert _chunk_key(SECRET, b"salt", 0).hex() == "75ba42a3ce7266080fcc64f5833084cfea6f579c87a20d4eee3666a5bd611ca2"
    assert hidden_path("logs/a.jsonl") == "[erased]b1cb764813e729c840e8f8b0f0f43f8a"
