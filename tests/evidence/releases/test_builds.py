"""Provenance and deployments."""

import contextlib
import json
import secrets

import pytest

from evidence.formats.statements import Resource
from evidence.records.keys import revoke_key, trust_key
from evidence.records.models import Statement, Subject
from evidence.releases.models import Build
from evidence.releases.whereabouts import whereabouts
from tests.shipping import ORDERS, Clone, Pipeline

COMMIT, OTHER, ARTIFACT = "c" * 40, "d" * 40, "a" * 64
ADDRESS = f"https://{ORDERS}"
V1, V02 = "https://slsa.dev/provenance/v1", "https://slsa.dev/provenance/v0.2"
BASE_IMAGE = {"uri": "pkg:docker/alpine@3.20", "digest": {"sha256": "e" * 64}}
AN_ACTION = {"uri": "git+https://github.com/actions/checkout@v4", "digest": {"gitCommit": OTHER}}
VCS = {"vcs": {"source": "git@git.example.com:shop/orders.git", "revision": COMMIT}}
SHAPES = {
    "GitHub v1": (
        V1,
        {
            "buildDefinition": {
                "externalParameters": {"workflow": {"repository": ADDRESS}},
                "resolvedDependencies": [
                    AN_ACTION,
                    {"uri": f"git+{ADDRESS}@refs/tags/v1", "digest": {"gitCommit": COMMIT}},
                ],
            }
        },
    ),
    "GitHub v0.2": (V02, {"invocation": {"configSource": {"uri": f"git+{ADDRESS}@main", "digest": {"sha1": COMMIT}}}}),
    "only materials": (V02, {"materials": [BASE_IMAGE, {"uri": ADDRESS, "digest": {"sha1": COMMIT.upper()}}]}),
    "GitLab v1": (V1, {"buildDefinition": {"resolvedDependencies": [{"uri": ADDRESS, "digest": {"sha256": COMMIT}}]}}),
    "GitLab v0.2": (V02, {"invocation": {"configSource": {"uri": ADDRESS, "digest": {"sha256": COMMIT}}}}),
    "BuildKit v1": (
        V1,
        {
            "buildDefinition": {"resolvedDependencies": [BASE_IMAGE, AN_ACTION]},
            "runDetails": {"metadata": {"buildkit_metadata": VCS}},
        },
    ),
    "BuildKit v0.2": (
        V02,
        {"materials": [BASE_IMAGE], "metadata": {"https://mobyproject.org/buildkit@v1#metadata": VCS}},
    ),
    "BuildKit from a git address": (
        V1,
        {
            "buildDefinition": {
                "externalParameters": {"configSource": {"uri": f"{ADDRESS}.git#main", "digest": {"sha1": COMMIT}}}
            }
        },
    ),
}


@pytest.fixture
def ci(portal):
    return Pipeline(portal)


@pytest.fixture
def clone(tmp_path):
    return Clone.new(tmp_path / "orders")


def test_each_producers_provenance_names_its_commit(ci):
    for name, (predicate_type, predicate) in SHAPES.items():
        ci.sign(predicate_type, [Resource(name, {"sha256": secrets.token_hex(32)})], predicate)
    local = {"locals": [{"name": "context"}]}
    for definition in (
        {"resolvedDependencies": [BASE_IMAGE, 1]},
        {"externalParameters": {"request": local}, "resolvedDependencies": [AN_ACTION]},
        {"externalParameters": {"source": ADDRESS}, "resolvedDependencies": [AN_ACTION]},
    ):
        ci.sign(V1, [Resource("no source", {"sha256": ARTIFACT})], {"buildDefinition": definition})
    no_source = {"invocation": {"parameters": local}, "materials": [AN_ACTION]}
    ci.sign(V02, [Resource("no source", {"sha256": ARTIFACT})], no_source)
    found = {build.name: (build.repository, build.commit) for build in Build.objects.all()}
    assert found == dict.fromkeys(SHAPES, (ORDERS, COMMIT))
    assert len(ci.where(COMMIT).artifacts) == len(SHAPES)
    assert not Subject.objects.filter(listed=True).exists()


@pytest.mark.parametrize(
    ("file", "key", "repository", "commit", "artifacts"),
    [
        ("bcr-github-provenance.intoto.jsonl", "bcr-github-provenance", "aspect-build/rules_lint", "8f70009f", 1),
        (
            "slsa-generator-cert-in-sig.intoto.jsonl",
            "slsa-generator-cert-in-sig",
            "laurentsimon/slsa-on-github-test",
            "e52ca19a",
            2,
        ),
        ("gcb-urlsafe-two-sigs.json", "gcb-urlsafe-two-sigs-1", "slsa-framework/example-package", "c750fd73", 1),
    ],
)
def test_real_provenance_links_up_once_its_key_is_trusted(portal, corpus, file, key, repository, commit, artifacts):
    portal.take((corpus / "envelopes" / file).read_bytes())
    assert not Build.objects.exists()
    assert "1 envelope does not count here" in portal.pages("auditor").get("/releases/artifacts/").text
    digest = Statement.objects.get().claims.subjects[0].value
    assert commit in portal.pages("auditor").get(f"/releases/{digest}/").text.partition("no key trusted for builds")[2]

    portal.command("trust", "add", corpus / f"envelopes/keys/{key}.pub.pem", "--name", "forge", "--for", "build")
    ((name, built),) = set(Build.objects.values_list("repository", "commit"))
    assert (name, built[:8]) == (f"github.com/{repository}", commit)
    assert len(whereabouts(portal.workspace, {built: name})[built].artifacts) == artifacts


@pytest.mark.parametrize("history_first", [True, False])
def test_a_release_attestation_may_name_an_annotated_tag(portal, clone, history_first):
    ci = Pipeline(portal, repository="github.com/acme/orders")
    first = clone.commit()
    clone.commit()
    clone.git("tag", "--message", "One", "v1")
    tag = Resource("pkg:github/acme/orders@v1", {"sha1": clone.git("rev-parse", "v1")})
    assets = [Resource("orders.tgz", {"sha256": ARTIFACT, "sha512": "b" * 128})]
    if history_first:
        ci.history(clone)
    ci.deploy("production", "sha512:" + "b" * 128)
    ci.sign("https://in-toto.io/attestation/release/v0.2", [tag, *assets], {"repository": "acme/orders", "tag": "v1"})
    ci.history(clone)
    found = ci.where(first)
    assert (found.releases, found.artifacts, found.environments, found.gaps) == (["v1"], [ARTIFACT], ["production"], [])


def test_a_deployment_replaces_only_its_own_repository_and_service(portal, ci, clone, tmp_path):
    old, bad = clone.commit(), clone.commit()
    billing, other = Pipeline(portal, "billing", "git.example.com/shop/billing"), Clone.new(tmp_path / "billing")
    other.commit()
    ci.history(clone)
    billing.history(other)
    image = ci.build(clone.commit())
    ci.deploy("production", f"registry.example.com/orders@sha256:{image.upper()}")
    assert (ci.where(bad).environments, ci.where(bad).unknown_environments) == ([], ["production"])
    assert "built from commits" in ci.where(bad).gaps[0]

    ci.history(clone)
    billing.deploy("production", other.head)
    ci.deploy("production", old, "--service", "worker")
    ci.deploy("production", old, "--at", "2020-01-01T00:00Z")
    assert (ci.where(bad).artifacts, ci.where(bad).environments) == ([image], ["production"])
    ci.deploy("production", old)
    assert (ci.where(bad).environments, ci.where(bad).unknown_environments) == ([], [])
    assert [statement.claims.notes for statement in Statement.objects.all() if statement.claims.notes] == []


def test_an_artifact_with_no_provenance_is_unknown_and_clears_nothing(ci, clone):
    old, commit = clone.commit(), clone.commit()
    ci.history(clone)
    ci.deploy("production", commit)
    for environment in ("production", "staging"):
        ci.deploy(environment, ARTIFACT)
    assert (ci.where(commit).environments, ci.where(commit).unknown_environments) == (["production"], ["staging"])
    ci.deploy("staging", old)
    assert ci.where(commit).unknown_environments == []


def test_a_deployment_may_name_an_annotated_tag(ci, clone):
    old, commit = clone.commit(), clone.commit()
    clone.git("tag", "--message", "One", "v1")
    ci.deploy("production", clone.git("rev-parse", "v1"))
    ci.history(clone)
    assert ci.where(commit).environments == ["production"]
    ci.deploy("production", old)
    assert (ci.where(commit).environments, ci.where(commit).unknown_environments) == ([], [])


def test_a_later_deployment_that_does_not_count_leaves_its_environment_unknown(portal, ci, clone):
    old, commit = clone.commit(), clone.commit()
    ci.history(clone)
    for other in (
        Pipeline(portal, "stranger", purposes=()),
        Pipeline(portal, "attester", purposes=["process"]),
        Pipeline(portal, "limited", limits=[ORDERS]),
    ):
        ci.deploy("production", old)
        assert ci.where(commit).unknown_environments == []
        other.deploy("production", commit)
        assert (ci.where(commit).environments, ci.where(commit).unknown_environments) == ([], ["production"])


def test_an_untraced_artifact_may_be_of_a_repository_with_no_name(portal, ci, clone):
    commit = clone.commit()
    with contextlib.chdir(clone.folder):
        ci.run("history")
    ci.deploy("production", ci.build(clone.commit()))
    assert whereabouts(portal.workspace, {commit: ""})[commit].unknown_environments == ["production"]


def test_with_no_history_a_commit_runs_where_it_was_deployed(portal, ci):
    billing = Pipeline(portal, "billing", "git.example.com/shop/billing")
    ci.attest(COMMIT)
    billing.attest(OTHER)
    ci.deploy("production", COMMIT)
    billing.deploy("production", OTHER)
    found = ci.where(COMMIT)
    assert (found.merged, found.environments) == (None, ["production"])
    assert found.gaps == [f"No trusted history of {ORDERS} has arrived."]


def test_builds_and_deployments_count_only_while_a_key_for_builds_vouches(portal, ci, clone):
    old, commit = clone.commit(), clone.commit()
    ci.history(clone)
    ci.deploy("production", commit)
    process_only = Pipeline(portal, "attester", purposes=["process"])
    limited = Pipeline(portal, "limited", limits=["git.example.com/shop/billing"])
    for rogue in (process_only, limited):
        rogue.build(commit)
        rogue.deploy("production", old, "--repository", ORDERS)
    limited.deploy("production", old, "--repository", "git.example.com/shop/billing")
    assert (ci.where(commit).artifacts, ci.where(commit).environments) == ([], ["production"])

    stolen = Pipeline(portal, "stolen", purposes=())
    stolen.deploy("production", old)
    stolen.deploy("staging", stolen.build(commit))
    trust_key(portal.operator, "stolen", stolen.key.public.pem.encode(), ["build"])
    assert ci.where(commit).environments == ["staging"]
    revoke_key(portal.operator, "stolen")
    assert (ci.where(commit).artifacts, ci.where(commit).environments) == ([], ["production"])
    assert ci.where(commit).unknown_environments == ["staging"]
    assert portal.command("audit")["problems"] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["production", "v1.2"], "neither a full commit id"),
        ([" ", COMMIT], "name is empty"),
        (["a\nb", COMMIT], "environment"),
        (["production", COMMIT, "--at", "2999-01-01"], "in the past"),
    ],
)
def test_a_bad_deployment_is_refused(ci, words, cause):
    assert cause in json.dumps(ci.run("deployed", *words, status=2, imported=False))
    assert list(ci.registry.iterdir()) == []
