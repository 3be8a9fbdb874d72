"""A release's page, bundle and bill of materials."""

import io
import json
import zipfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from apeportal.workspaces.actors import Role
from evidence.formats.dsse import parse_envelope
from evidence.formats.statements import read_claims
from evidence.records.keys import own_key
from reviews.desk.credentials import Password
from reviews.desk.signing import make_exception
from reviews.gate.models import Review
from tests.portal import a_run
from tests.reviews.desk_support import Reviewer
from tests.shipping import ORDERS, Pipeline, Shop
from tests.workshop import Workshop


@pytest.fixture
def shop(portal):
    return Shop(portal)


def test_the_bundle_has_every_decision_and_verifies_until_it_is_changed(portal, shop, tmp_path):

    approved, excepted = shop.clone.commit(), shop.clone.commit(tag="v4")
    shop.ci.attest(approved, excepted, reviewers=None)
    shop.ci.history(shop.clone)
    reviewer = Reviewer(portal)
    sign_off = reviewer.decide(approved, repository=ORDERS)
    waiting = reviewer.review_of(excepted, ORDERS)
    admin = portal.actor("chief", Role.ADMIN)
    review = Review.objects.get(pk=waiting["id"])
    make_exception(admin, review, "The shop is down.", waiting["basis"], Password(portal.PASSWORD))

    portal.command("release", "v4", "--out", out := tmp_path / "v4.zip")
    (key := tmp_path / "portal.pub").write_text(own_key(portal.workspace).pem)
    assert portal.command("verify", out, "--key", key)["manifest"]["verdict"] == "pass"
    with zipfile.ZipFile(out) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    release = json.loads(files["release.json"])
    assert [commit["commit"] for commit in release["commits"]] == [excepted, approved]
    assert [(one["commit"], one["decision"]) for one in release["sign_offs"]] == [(approved, "approve")]
    assert [(one["commit"], one["reason"]) for one in release["exceptions"]] == [(excepted, "The shop is down.")]
    assert sign_off in files.values()
    manifest = parse_envelope(files["manifest.dsse.json"])
    assert read_claims(manifest.payload_type, manifest.payload).notes == []
    assert portal.api("auditor").get(f"releases/{excepted}/").json() == release
    assert "The shop is down." in portal.pages("auditor").get(f"/releases/{excepted}/").text

    files["release.json"] = files["release.json"].replace(b"The shop is down.", b"All is well.")
    with zipfile.ZipFile(out, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    assert portal.command("verify", out, "--key", key, status=1)["problems"] == ["release.json was changed."]


def test_the_bill_follows_the_schema_and_lists_only_verified_components(portal, shop):
    run = a_run(tool="Forged")
    stranger = portal.another_workspace().producer
    portal.take(run.data, stranger.sign(portal.statement([run], shop.bad)))
    answer = portal.api("auditor").get(f"releases/{shop.image}/cyclonedx/")
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(answer.text) is None
    assert validator.validate_str(answer.text.replace("machine-learning-model", "model")) is not None
    bill = json.loads(answer.text)
    listed = {(one["type"], one["name"], one.get("version")) for one in bill["components"]}
    assert {
        ("machine-learning-model", "anthropic/claude-opus-4-8", None),
        ("application", shop.TOOL, "1.0.16"),
    } <= listed
    assert "Forged" not in answer.text
    assert bill["metadata"]["component"]["hashes"] == [{"alg": "SHA-256", "content": shop.image}]


def test_the_lists_and_who_may_see_them(portal, shop):
    pages, api = portal.pages("auditor"), portal.api("auditor")
    for path, words in {
        "": "v3",
        "artifacts/": "production",
        "environments/": "staging",
        "histories/": "whole",
    }.items():
        assert words in pages.get(f"/releases/{path}").text
    assert "runs in production" in pages.get(f"/subjects/{shop.bad}/whereabouts/").text
    running = api.get("environments/").json()["results"]
    assert [(one["environment"], one["commits"]) for one in running] == [
        ("production", [shop.second]),
        ("staging", [shop.first]),
    ]
    assert [one["environment"] for one in portal.command("release", "v2")["environments"]] == ["production"]
    assert zipfile.is_zipfile(io.BytesIO(b"".join(pages.get(f"/releases/{shop.image}/bundle/"))))
    assert portal.api("reviewer").get(f"releases/{shop.image}/bundle/").status_code == 403
    assert "No history has a tag" in portal.command("release", "v9", status=2)["error"]
    assert pages.get("/releases/", {"holding": "v1"}).status_code == 400
    assert portal.another_workspace().api("outsider", "auditor").get(f"releases/{shop.image}/").status_code == 404


def test_the_agents_share_is_of_the_lines_added_since_the_last_tag(portal, tmp_path):
    work = Workshop.new(tmp_path / "work" / "orders")
    work.commit(tag="v1")
    work.prompt("Add the rates.")
    work.write("rates.py", "STANDARD_RATE = 19\nREDUCED_RATE = 7\nEXPORT_RATE = 0\n")
    work.type("notes.md", "The rates come from the tax office.\n")
    work.save()
    work.attest(portal)
    work.commit(tag="v2")
    Pipeline(portal).history(work)
    release = portal.command("release", "v2")
    assert (release["agent_share"], release["lines"]) == (0.75, {"agent": 3, "added": 4, "commits": 1})
    assert [commit["verdict"] for commit in release["commits"]] == [None, "pass"]
    assert "75%" in portal.pages("auditor").get(f"/releases/{work.head}/").text
