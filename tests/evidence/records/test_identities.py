"""Keyless bundles in the portal."""

import io
import json
import secrets

import pytest

from apeportal.errors import Forbidden
from apeportal.trail.models import Entry
from evidence.formats import keyless
from evidence.formats.dsse import parse_envelope
from evidence.records.identities import trust_identity
from evidence.records.index import store_evidence
from evidence.records.models import Envelope, Statement, TrustedKey
from evidence.releases.models import Build
from reviews.demo.producer import commit_subject, process_statement
from tests.forms import forms_in
from tests.portal import OWNER, a_run
from tests.private_sigstore import ISSUER, REPOSITORY, WORKFLOW, Sigstore, provenance, public_root, release
from tests.shipping import ORDERS, Shop

SIGSTORE = Sigstore()
COMMIT, ARTIFACT = "c" * 40, "a" * 64
OTHER = "https://github.com/acme/other"


def trust(portal, *more, name="job", root=None, repository=REPOSITORY, status=0):
    portal.folder.mkdir(exist_ok=True)
    (file := portal.folder / "root.json").write_bytes(root or SIGSTORE.root())
    terms = ["--trusted-root", file, "--issuer", ISSUER, "--source-repository", repository]
    return portal.command("trust", "identity", "--name", name, *terms, *more, status=status)


def attest(portal, about=REPOSITORY, **signing):
    commit, run = secrets.token_hex(20), a_run()
    statement = process_statement(commit_subject(commit, about), [run], owner=OWNER, reviewers=[OWNER])
    portal.take(run.data, SIGSTORE.sign(statement, **signing))
    return commit


def agrees(portal):
    def state():
        statements = Statement.objects.order_by("pk").values_list("trust", "signers", "valid_signers")
        return list(statements), sorted(Build.objects.values_list("digest", "commit"))

    before = state()
    assert portal.command("audit")["problems"] == []
    portal.command("reindex")
    return state() == before


def test_an_identity_opens_the_gate_of_its_own_repository_until_it_is_revoked(portal):
    def verdict(commit, repository=REPOSITORY):
        return portal.gate(commit, repository)[0]

    earlier = attest(portal)
    trust(portal, "--workflow", f"{WORKFLOW}@refs/heads/main")
    assert verdict(earlier) == "block"
    portal.command("trust", "change", "job", "--for", "process")
    later = attest(portal)
    assert (verdict(earlier), verdict(later)) == ("pass", "pass")

    assert verdict(later, OTHER) == "block"
    assert verdict(attest(portal, about=OTHER), OTHER) == "block"
    assert verdict(attest(portal, repository=OTHER)) == "block"
    assert verdict(attest(portal, workflow=f"{WORKFLOW}@refs/heads/mine")) == "block"
    assert verdict(attest(portal, clock=Sigstore())) == "block"
    elsewhere = portal.another_workspace()
    assert elsewhere.gate(attest(elsewhere), REPOSITORY)[0] == "block"

    portal.command("trust", "retire", "job")
    assert (verdict(later), verdict(attest(portal))) == ("pass", "block")
    assert agrees(portal)
    portal.command("trust", "revoke", "job")
    assert (verdict(earlier), verdict(later)) == ("block", "block")
    assert agrees(portal)
    assert "revoked" in trust(portal, "--workflow", f"{WORKFLOW}@refs/heads/main", status=2)["error"]


def test_provenance_and_releases_link_artifacts_of_that_repository_only(portal):
    portal.take(
        SIGSTORE.sign(provenance(ARTIFACT, COMMIT)),
        SIGSTORE.sign_release(release("b" * 64, COMMIT)),
        SIGSTORE.sign(provenance("d" * 64, COMMIT, OTHER)),
        SIGSTORE.sign_release(release("e" * 64, COMMIT, "acme/other")),
    )
    assert not Build.objects.exists()
    trust(portal)
    assert set(Build.objects.values_list("digest", "commit")) == {(ARTIFACT, COMMIT), ("b" * 64, COMMIT)}
    assert agrees(portal)
    portal.command("trust", "revoke", "job")
    assert not Build.objects.exists()


def test_real_provenance_from_github_links_up(portal, corpus):
    bundle = (corpus / "envelopes/bcr-github-provenance.intoto.jsonl").read_bytes()
    trust(portal, root=public_root(), repository="github.com/aspect-build/rules_lint")
    assert portal.api("collector").post("evidence/", bundle).json()["verified"] is True
    assert Build.objects.get().commit.startswith("8f70009f")
    assert agrees(portal)


def test_one_signature_is_one_signer_however_many_identities_fit(portal):
    portal.take(SIGSTORE.sign(provenance(ARTIFACT, COMMIT)))
    trust(portal, name="wide")
    trust(portal, "--workflow", WORKFLOW, name="narrow")
    wide, narrow = TrustedKey.objects.exclude(identity=None).order_by("pk").values_list("pk", flat=True)
    assert Statement.objects.values_list("signers", "valid_signers").get() == ([wide, narrow], [wide])
    portal.command("trust", "revoke", "wide")
    assert Statement.objects.values_list("trust", "valid_signers").get() == ("verified", [narrow])
    assert agrees(portal)


def test_a_root_is_renewed_and_the_reason_is_given_until_then(portal):
    newer = Sigstore()
    folder = portal.registry({"provenance.json": newer.sign(provenance(ARTIFACT, COMMIT))})
    assert "names https://github.com/acme/orders/.github" in json.dumps(portal.command("import", folder))
    trust(portal)
    assert (
        "The root may be out of date" in portal.pages("auditor").get(f"/evidence/{Envelope.objects.get().digest}/").text
    )
    for _ in range(2):
        trust(portal, root=SIGSTORE.root() + b"\n" + newer.root())
    assert Build.objects.count() == 1
    entries = Entry.objects.filter(target="job").order_by("sequence")
    assert list(entries.values_list("action", flat=True)) == ["trust.add", "trust.change", "trust.pin"]


def test_an_import_verifies_before_it_takes_the_lock(portal, monkeypatch):
    def store(workspace, evidence):
        with monkeypatch.context() as patch:
            patch.delattr(keyless.KeylessBundle, "problem")
            return store_evidence(workspace, evidence)

    trust(portal)
    monkeypatch.setattr("evidence.records.ingest.store_evidence", store)
    monkeypatch.setattr("evidence.records.uploads.store_evidence", store)
    portal.take(SIGSTORE.sign(provenance(ARTIFACT, COMMIT)))
    portal.api("collector").post("evidence/", SIGSTORE.sign(provenance("b" * 64, COMMIT)))
    assert Build.objects.count() == 2


def test_what_is_refused(portal):
    trust(portal)
    assert "already known" in trust(portal, name="again", status=2)["error"]
    assert "already known" in trust(portal, "--for", "process", status=2)["error"]
    assert "Another key" in trust(portal, name="collector", repository=OTHER, status=2)["error"]
    assert "one whole repository" in trust(portal, name="all", repository="github.com/acme/*", status=2)["error"]
    assert "not a Sigstore trusted root" in trust(portal, root=b"{}", status=2)["error"]
    for change, cause in ((["--any-repository"], "its own repository"), (["--for", "sign-off"], "one or more of")):
        assert cause in portal.command("trust", "change", "job", *change, status=2)["error"]
    with pytest.raises(Forbidden):
        trust_identity(portal.actor("auditor"), "mine", SIGSTORE.root(), ISSUER, OTHER)


def test_the_pages(portal):
    portal.take(bundle := SIGSTORE.sign(provenance(ARTIFACT, COMMIT)))
    admin = portal.pages("admin")
    terms = {"name": "job", "issuer": ISSUER, "repository": REPOSITORY, "workflow": WORKFLOW, "purposes": ["build"]}
    assert portal.pages("auditor").post("/keys/identity/", terms).status_code == 403
    assert "not a Sigstore" in admin.post("/keys/identity/", terms | {"trusted_root": io.BytesIO(b"x")}).text
    listed = admin.post("/keys/identity/", terms | {"trusted_root": io.BytesIO(SIGSTORE.root())}, follow=True)
    assert WORKFLOW in listed.text
    assert "<strong>job</strong>" in admin.get(f"/evidence/{parse_envelope(bundle).digest}/").text
    key = TrustedKey.objects.get(name="job")
    assert admin.get(f"/keys/{key.pk}/").content == SIGSTORE.root()
    [form] = [form for form in forms_in(admin.get(f"/keys/{key.pk}/change/")) if "Save" in form.buttons]
    form.values["purposes"] = ["process"]
    form.send(form.buttons["Save"])
    assert not Build.objects.exists()


def test_exports_still_verify(portal, tmp_path):
    shop = Shop(portal)
    trust(portal, repository=ORDERS)
    portal.take(SIGSTORE.sign(provenance(ARTIFACT, shop.second, f"https://{ORDERS}"), f"https://{ORDERS}"))
    assert ARTIFACT in shop.ci.where(shop.bad).artifacts
    (key := tmp_path / "portal.pub").write_text(portal.command("trust", "export")["pem"])
    portal.command("release", ARTIFACT, "--out", release_zip := tmp_path / "release.zip")
    portal.command("report", "subject", shop.bad, "--out", report_zip := tmp_path / "report.zip")
    assert portal.command("verify", report_zip, "--key", key)["verified"]
    checked = portal.command("verify", release_zip, "--key", key)
    assert (checked["identities"], checked["envelopes"]["unknown_key"]) == ({"job (trusted)": 1}, 0)


@pytest.mark.parametrize("first", ["stored", "imported", "uploaded", "typed"])
def test_a_successor_to_the_repositorys_name_does_not_count(portal, first):
    own, successors = (
        SIGSTORE.sign(provenance(ARTIFACT, COMMIT)),
        SIGSTORE.sign(provenance("b" * 64, COMMIT), number="43"),
    )
    if first == "stored":
        portal.take(own)
    trust(portal, *(["--repository-id", 42] if first == "typed" else []))
    if first == "uploaded":
        portal.api("collector").post("evidence/", own)
    portal.take(*([own] if first == "imported" else []), successors)
    portal.take(own)
    assert Build.objects.get().digest == ARTIFACT
    assert "pinned to the repository id 42" in trust(portal, "--repository-id", 43, status=2)["error"]


def test_trusting_a_revoked_job_again_revives_nothing(portal):
    portal.take(SIGSTORE.sign(provenance(ARTIFACT, COMMIT)))
    trust(portal)
    portal.command("trust", "revoke", "job")
    trust(portal, name="again")
    assert not Build.objects.exists()
    assert agrees(portal)
