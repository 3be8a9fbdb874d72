"""A CI job that has only its OIDC token."""

import json
import secrets
import time
from datetime import timedelta

import jwt
import pytest
from django.core.cache import cache
from django.urls import get_resolver
from django.utils import timezone

from apeportal.trail.models import Entry
from evidence.collector import ci_job
from evidence.formats.dsse import parse_envelope
from evidence.formats.identities import GITHUB_ACTIONS
from evidence.formats.statements import DELETION, DEPLOYMENT, EXCEPTION, HISTORY, SIGN_OFF
from evidence.formats.values import sha256
from evidence.records import issuers
from evidence.records.keys import own_key
from evidence.records.models import JobSignIn, Statement, TrustedKey
from evidence.releases.models import Deployment, History
from reviews.demo.producer import commit_subject, process_statement
from tests.issuer import WORKFLOW, github_claims, gitlab_claims, serving_issuer
from tests.portal import OWNER, Api, a_run
from tests.test_every_url import ARGUMENT, routes

REPOSITORY = "https://git.example.com/shop/orders"
OTHER = "https://git.example.com/shop/other"
ON_MAIN = f"{WORKFLOW}@refs/heads/main"


class Forge:
    """The issuer, and the portal as its jobs call it."""

    def __init__(self, portal, issuer, settings):
        self.portal, self.issuer, self.settings = portal, issuer, settings

    def trust(self, *more, name="ci", workflow=ON_MAIN, portal=None):
        terms = ["--issuer", self.issuer.url, "--source-repository", REPOSITORY, "--workflow", workflow]
        return (portal or self.portal).command("trust", "identity", "--name", name, *terms, *more)

    def token(self, claims=None, **more):
        return self.issuer.token(claims or github_claims(), **{"aud": self.settings.PUBLIC_URL} | more)

    def show(self, token, secret=None):
        body = {"secret": secret or f"job_{secrets.token_hex(32)}"}
        return Api(headers={"Authorization": f"Bearer {token}"}).post("ci/sign-in/", body)

    def refusal(self, token, status=403):
        answer = self.show(token)
        assert answer.status_code == status, answer.text
        return answer.json()["detail"]

    def job(self, claims=None, **more):
        answer = self.show(self.token(claims, **more), secret := f"job_{secrets.token_hex(32)}")
        assert answer.status_code == 200, answer.text
        return Api(headers={"Authorization": f"Bearer {secret}"})

    def signed(self, job, commit, run):
        assert job.put(f"logs/{run.digest}/", run.data).status_code in (200, 201)
        answer = job.post("ci/statements/", statement(commit, run))
        assert answer.status_code == 200, answer.text
        return answer.content

    def attest(self, job):
        envelope = self.signed(job, commit := secrets.token_hex(20), a_run())
        assert job.post("evidence/", envelope).json()["verified"]
        return commit


def statement(commit="c" * 40, run=None, about=REPOSITORY):
    return process_statement(commit_subject(commit, about), [run or a_run()], owner=OWNER, reviewers=[OWNER])


@pytest.fixture
def forge(portal, settings):
    with serving_issuer() as issuer:
        forge = Forge(portal, issuer, settings)
        forge.trust()
        yield forge


def test_the_commands_need_only_the_token_and_a_run_again_adds_nothing(forge, portal, laptop, server, monkeypatch):
    def start_job(**variables):
        monkeypatch.setattr(ci_job, "_jobs", {})
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    def attest(*more, status=0):
        return laptop.run("attest", log, "--reviewer", OWNER, *more, status=status)

    (log := laptop.folder / "log.jsonl").write_bytes(a_run().prompt("The password=hunter2hunter2 is set.").data)
    commit = laptop.commit({"vat.py": "1"})
    assert "id-token: write" in attest("--to", server, status=2)["error"]
    for _ in range(2):
        start_job(APEPORTAL_TO=server, **forge.issuer.runner(github_claims()))
        attest()
    assert (Statement.objects.count(), Entry.objects.filter(action="ci.sign-in").count()) == (1, 2)
    assert laptop.run("gate", commit, "--url", server)["verdict"] == "pass"
    assert "cannot act for git.example.com/shop/other" in attest("--repository", OTHER, status=2)["error"]
    assert "not trusted --for build" in laptop.run("deployed", "production", commit, status=2)["error"]
    start_job(**forge.issuer.runner(github_claims(f"{WORKFLOW}@refs/heads/mine")))
    assert "only ask the gate. The identity ci has another ref." in attest(status=2)["error"]

    # On GitLab one token serves all of a job's commands, here with a registry between it and the portal.
    forge.trust("--for", "process", "--for", "build", name="gitlab", workflow=".gitlab-ci.yml")
    start_job(APEPORTAL_ID_TOKEN=forge.token(gitlab_claims()), APEPORTAL_URL=server, APEPORTAL_TO=str(laptop.store))
    assert laptop.run("history")["commits"] == 1
    start_job()
    laptop.run("deployed", "production", commit)
    portal.command("import", laptop.store)
    assert laptop.run("history")["commits"] == 0
    assert (History.objects.count(), Deployment.objects.get().is_doubtful) == (1, False)
    start_job(APEPORTAL_HOME=str(laptop.folder / "another machine"))
    assert "used already" in laptop.run("gate", commit, "--url", server, status=2)["error"]


def test_a_token_for_anything_else_is_refused(forge, settings):
    url, now = settings.PUBLIC_URL, int(time.time())
    forge.job()
    unsigned = jwt.decode(forge.token(), options={"verify_signature": False})
    for token, cause in [
        (forge.token(github_claims(repository="shop/other")), "No trusted identity fits"),
        (forge.token(github_claims(repository="shop/orders-fork")), "No trusted identity fits"),
        (forge.token(github_claims(".github/workflows/test.yml@refs/heads/main")), "ci has another workflow"),
        (forge.token(repository_id="43"), "another repository id"),
        (forge.token({"sub": "someone"}), "names no repository"),
        (forge.token(aud="https://github.com/shop"), "audience"),
        (forge.token(aud=f"{url}.example.com"), "audience"),
        (forge.token(aud=[url, "https://vault.example.com"]), "audience"),
        (forge.token(aud=f"{url}/w/nowhere"), "No trusted identity"),
        (forge.token(iss=f"{forge.issuer.url}/elsewhere"), "No trusted identity has the issuer"),
        (forge.token(exp=now - 60), "expired"),
        (forge.token(exp=10**18), "longer than any job"),
        (forge.token(nbf=now + 600), "not yet valid"),
        *((forge.token(**{claim: None}), claim) for claim in ("jti", "exp", "iat")),
        (forge.token(key="second", kid="first"), "Signature verification failed"),
        (jwt.encode(unsigned, None, "none"), "RS256"),
        (jwt.encode(unsigned, "a" * 32, "HS256", {"kid": "first"}), "RS256"),
        (forge.portal.token("admin"), "not an OIDC token"),
    ]:
        assert cause in forge.refusal(token, 400 if "names no" in cause else 403)
    assert (JobSignIn.objects.count(), forge.issuer.fetches) == (1, 1)
    assert forge.show(forge.token(), "guessable").status_code == 400


def test_a_token_serves_once_and_a_sign_in_runs_out(forge):
    token, secret = forge.token(aud=[f"{forge.settings.PUBLIC_URL}/"]), f"job_{'1' * 64}"
    assert [forge.show(token, secret).status_code for _ in range(2)] == [200, 200]
    assert "used already" in forge.refusal(token)
    assert Api(headers={"Authorization": f"Bearer {token}"}).get(f"gate/{'c' * 40}/").status_code == 401
    JobSignIn.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert Api(headers={"Authorization": f"Bearer {secret}"}).get(f"gate/{'c' * 40}/").status_code == 401
    forge.job(exp=int(time.time()) + 7200)
    assert JobSignIn.objects.get().expires_at > timezone.now() + timedelta(hours=2)


def test_the_audience_chooses_the_workspace(forge, portal):
    forge.trust(portal=(other := portal.another_workspace()))
    commit = forge.attest(forge.job(aud=f"{forge.settings.PUBLIC_URL}/w/other"))
    assert (other.gate(commit, REPOSITORY)[0], portal.gate(commit, REPOSITORY)[0]) == ("pass", "block")


def test_who_may_only_ask(forge):
    def signs(claims):
        job = forge.job(claims)
        assert job.get(f"gate/{commit}/").json()["verdict"] == "pass"
        statuses = {
            job.post("ci/statements/", statement()).status_code,
            job.put(f"logs/{sha256(b'x')}/", b"x").status_code,
        }
        assert statuses == {403} or statuses <= {200, 201}
        return statuses != {403}

    commit = forge.attest(forge.job())
    assert not signs(github_claims(f"{WORKFLOW}@refs/heads/gh-readonly-queue/main/pr-1"))
    assert signs(github_claims(event_name="pull_request_target"))
    forge.trust("--for", "gate", name="asks", workflow="asks.yml")
    assert not signs(github_claims("asks.yml@refs/heads/main"))
    forge.trust(name="gitlab", workflow=".gitlab-ci.yml@refs/heads/main")
    assert signs(gitlab_claims())
    assert not signs(gitlab_claims(project_path="dev/orders", project_id="7"))  # a fork's branch can be called main
    assert "No trusted" in forge.refusal(forge.token(gitlab_claims(job_project_path="dev/orders")))
    forge.trust("--environment", "apeportal", name="guarded", workflow="other.yml@refs/heads/main")
    assert not signs(github_claims("other.yml@refs/heads/main"))
    assert signs(github_claims("other.yml@refs/heads/main", environment="Apeportal"))
    reusable = "Shop/Orders/.github/workflows/release.yml@refs/heads/main"
    forge.trust(name="reusable", workflow=f"https://git.example.com/{reusable}")
    assert signs(github_claims("caller.yml@refs/heads/main", job_workflow_ref=reusable))
    for branch in ("mine", "mine@refs/heads/main"):
        assert not signs(github_claims(f"caller.yml@refs/heads/{branch}", job_workflow_ref=reusable))


def test_an_identity_with_no_ref_signs_for_no_file_that_a_branch_could_edit(forge, portal):
    def signs(claims):
        answer = forge.job(claims, environment="apeportal").post("ci/statements/", statement())
        assert answer.status_code == 200 or "could have edited" in answer.json()["detail"]
        return answer.status_code == 200

    forge.trust("--environment", "apeportal", name="any", workflow="")
    forge.trust("--environment", "apeportal", name="named", workflow="release.yml")
    for event in ("push", "pull_request", "pull_request_target"):
        assert not signs(github_claims("release.yml@refs/heads/mine", event_name=event, ref_protected="true"))
    on_github = ["trust", "identity", "--name", "hub", "--issuer", GITHUB_ACTIONS, "--source-repository", REPOSITORY]
    assert "with its ref" in portal.command(*on_github, "--workflow", WORKFLOW, status=2)["error"]
    portal.command(*on_github, "--for", "gate")

    request = gitlab_claims(pipeline_source="merge_request_event", ref_protected="false")
    kept_elsewhere, fork = {"ci_config_ref_uri": None}, {"project_path": "dev/orders", "ref_protected": "true"}
    assert all(map(signs, [gitlab_claims(), request | kept_elsewhere, request | kept_elsewhere | fork]))
    child = request | kept_elsewhere | {"pipeline_source": "parent_pipeline"}
    assert not any(map(signs, [request, request | fork, child, child | fork]))
    forge.trust(name="pushers", workflow=".gitlab-ci.yml@refs/*")
    assert signs(request)


def test_a_job_vouches_for_nothing_but_its_own_repositorys_work(forge, portal):
    portal.command("trust", "change", "ci", "--for", "process", "--for", "build", "--for", "alignment")
    job, own = forge.job(), statement()
    for refused in (
        statement(about=OTHER),
        own | {"subject": [*own["subject"], commit_subject("d" * 40, OTHER)]},
        own | {"predicate": own["predicate"] | {"processType": "session-alignment", "result": "ALIGNED"}},
        *(own | {"predicateType": kind} for kind in (SIGN_OFF, EXCEPTION, DELETION, "https://slsa.dev/provenance/v1")),
        *(own | {"predicateType": kind, "predicate": {"repository": OTHER}} for kind in (HISTORY, DEPLOYMENT)),
    ):
        assert job.post("ci/statements/", refused).status_code == 403
    for unreadable in (
        b"",
        b"[",
        [own],
        own | {"subject": []},
        own | {"subject": [{"digest": {"gitCommit": "c" * 40}}]},
    ):
        assert job.post("ci/statements/", unreadable).status_code == 400
    assert portal.api("admin").post("ci/statements/", own).status_code == 403

    # Its own word on who it is gets replaced, and the portal's key lends it none of its own trust.
    identity = TrustedKey.objects.get(name="ci")
    for posing in ({}, None, {"identity": own_key(portal.workspace).fingerprint}):
        posed = own | {"predicate": own["predicate"] | {"ciJob": posing, "odd": ["\ud800", float("nan")]}}
        job.post("evidence/", job.post("ci/statements/", json.dumps(posed).encode()).content)
    assert {tuple(one.valid_signers) for one in Statement.objects.all()} == {(identity.pk,)}
    commit = forge.attest(job)
    assert [portal.gate(commit, place)[0] for place in (REPOSITORY, OTHER, "")] == ["pass", "block", "block"]
    theirs = portal.producer.sign(statement("d" * 40, run := a_run(), OTHER))
    assert job.post("evidence/", theirs).status_code == 403
    portal.take(run.data, theirs)
    assert [reason["rule"] for reason in job.get(f"gate/{'d' * 40}/").json()["reasons"]] == ["no-evidence"]
    for path in (f"gate/{commit}/", f"gate/{commit}/summary/", "history/"):
        statuses = [job.get(path, {"repository": place}).status_code for place in (REPOSITORY, OTHER)]
        assert statuses == [200, 403]


def test_a_job_reaches_no_other_call(forge, portal):
    job, run = forge.job(), a_run()
    portal.commit(run)
    reached = set()
    for route in (route for route in routes(get_resolver()) if route.startswith("/api/")):
        values = {"int": "1", "uuid": "0" * 8 + "-0000" * 3 + "-" + "0" * 12}
        address = ARGUMENT.sub(lambda found, values=values: values.get(found[1], run.digest), route)
        for method in ("GET", "POST", "PUT"):
            if job.generic(method, address).status_code not in (401, 403, 404, 405):
                reached.add(f"{method} {address.split('/')[3]}")
    assert reached == {"GET gate", "GET history", "POST ci", "POST evidence", "PUT logs"}


def test_revoking_the_identity_or_the_portals_key_stops_its_evidence(forge, portal, tmp_path):
    def verdicts():
        assert portal.command("audit")["problems"] == []
        return [portal.gate(commit, REPOSITORY)[0] for commit in (first, second)]

    first = forge.attest(job := forge.job())
    envelope = Statement.objects.get().envelopes.get()
    assert "Witnessed by the portal" in portal.pages("auditor").get(f"/evidence/{envelope.digest}/").text
    (key := tmp_path / "portal.pub").write_text(portal.command("trust", "export")["pem"])
    portal.command("report", "subject", first, "--out", report := tmp_path / "report.zip")
    assert portal.command("verify", report, "--key", key)["identities"] == {"ci (trusted)": 1}
    (file := tmp_path / "envelope.json").write_bytes(late := forge.signed(job, "e" * 40, a_run()))
    assert "for a CI job in git.example.com/shop/orders" in str(portal.command("verify", file, "--key", key))
    assert parse_envelope(late).ci_job["repositoryId"] == "42"

    portal.command("trust", "revoke", "ci")
    assert job.get(f"gate/{first}/").status_code == 403
    forge.trust(name="again")
    assert job.post("ci/statements/", statement()).status_code == 403
    second = forge.attest(job := forge.job())
    assert not job.post("evidence/", late).json()["verified"]
    assert verdicts() == ["block", "pass"]

    witness, unsent = own_key(portal.workspace), forge.signed(job, "f" * 40, a_run())
    portal.command("trust", "rotate")
    assert not job.post("evidence/", unsent).json()["verified"]
    portal.command("trust", "retire", "again")
    portal.command("reindex")
    assert verdicts() == ["block", "pass"]
    portal.command("trust", "revoke", witness.name)
    assert verdicts() == ["block", "block"]


def test_an_issuer_that_rotates_fails_and_stalls(forge, monkeypatch):
    def pause_ends():
        cache.delete(f"issuer:{sha256(issuer.url.encode())}:asked")

    issuer = forge.issuer
    monkeypatch.setattr(issuers, "PAUSE_SECONDS", 600)
    for failure in [
        (500, {}),
        (200, b"<html>"),
        (200, {"issuer": "https://example.com"}),
        (302, {}, {"Location": "/"}),
    ]:
        issuer.failure = failure
        assert all("cannot get the keys" in forge.refusal(forge.token(), 503) for _ in range(2))
        pause_ends()
    issuer.failure = None
    forge.job()

    issuer.keys.append("second")
    assert forge.show(token := forge.token()).headers["Retry-After"]
    pause_ends()
    assert forge.show(token).status_code == 200
    pause_ends()
    assert "does not publish" in forge.refusal(forge.token(kid="third"))
    assert issuer.fetches == 3

    monkeypatch.setattr(issuers, "FRESH_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(issuers, "FETCH_SECONDS", 0.05)
        issuer.running.clear()
        pause_ends()
        forge.job(key="first")
        assert "timed out" in forge.refusal(forge.token(kid="third"), 503)
    issuer.running.set()
    issuer.keys.remove("first")
    pause_ends()
    assert "does not publish" in forge.refusal(forge.token(key="first"))


def test_the_page_trusts_an_identity_with_no_root(forge, portal):
    admin = portal.pages("admin")
    terms = {"name": "paged", "issuer": f"{forge.issuer.url}/", "repository": OTHER, "purposes": ["process"]}
    assert "https://" in admin.post("/keys/identity/", terms | {"issuer": "http://git.example.com"}).text
    assert "not yet pinned" in admin.post("/keys/identity/", terms, follow=True).text
    forge.job(github_claims(repository="shop/other", repository_id="77"))
    assert "repository id 77" in admin.get("/keys/").text
    assert admin.get(f"/keys/{TrustedKey.objects.get(name='paged').pk}/").status_code == 404
