"""What puts a session in a repository, and who then reads it."""

import importlib
import io
import secrets
import zipfile
from datetime import timedelta

from django.db import connection
from django.urls import reverse
from django.utils import timezone

from apeportal.accounts.actions import change_member
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.records.keys import change_key, revoke_key, trust_key
from evidence.records.models import Log, SessionPlacement, SubjectPlacement
from reviews.demo.producer import alignment_statement, provider
from reviews.rights.rules import RULES
from reviews.rights.sight import _columns
from tests.furnished import ELSEWHERE, PAYROLL
from tests.portal import ORDERS, a_run
from tests.shipping import Clone, Pipeline


def reads(api, run):
    return {200: True, 404: False}[api.get(f"logs/{run.digest}/").status_code]


def signed_by(key, portal, run, repository):
    portal.take(run.data, dsse.sign(portal.statement([run], secrets.token_hex(20), repository), key))


def placements():
    return [list(model.objects.order_by("pk").values()) for model in (SessionPlacement, SubjectPlacement)]


def test_only_verified_evidence_places_a_session_and_it_needs_all_its_repositories(portal):
    orders = portal.api(portal.limited("orders", "auditor", to=["git.example.com/shop/ord*"]))
    both = portal.api(portal.limited("both", "auditor", to=[ORDERS, "git.example.com/people"]))
    attested, claiming, unsigned, foreign, spanning, alike = (a_run() for _ in range(6))

    portal.commit(attested)
    Log.objects.update(repository=PAYROLL)
    subagent = a_run(parent=attested)
    portal.take(subagent.data, claiming.data, portal.producer.sign(alignment_statement(attested)))
    Log.objects.filter(digest=claiming.digest).update(repository=ORDERS)
    signed_by(PrivateKey.generate(), portal, unsigned, ORDERS)
    signed_by(PrivateKey.generate(), portal, attested, PAYROLL)
    key = PrivateKey.generate()
    trust_key(portal.operator, "narrow", key.public.pem.encode(), ["process"], [PAYROLL])
    signed_by(key, portal, foreign, ORDERS)
    portal.commit(alike, repository="git.example.com/shop/x_orders")
    assert reads(orders, attested) and reads(orders, subagent)
    assert not any(reads(orders, run) for run in (claiming, unsigned, foreign, alike))

    commit = portal.commit(spanning)
    assert reads(orders, spanning)
    later = a_run(parent=spanning)
    signed_by(key, portal, later, PAYROLL)
    assert not reads(orders, spanning) and not reads(orders, later) and reads(both, spanning) and reads(both, later)
    assert orders.get(f"subjects/{commit}/").json()["logs"] == []
    for api, is_told in ((orders, True), (both, False)):
        assert ("elsewhere: 1 of your sessions" in api.get("impact/?tool=Read").text) == is_told

    change_key(portal.operator, "narrow", repositories=[PAYROLL, ORDERS])
    assert reads(orders, foreign)
    revoke_key(portal.operator, "narrow")
    assert not reads(orders, foreign) and not reads(orders, spanning) and reads(both, spanning)

    # An upgrade gives the same rows, and so does `reindex`.
    kept = placements()
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE records_sessionplacement, records_subjectplacement")
        cursor.execute(importlib.import_module("evidence.records.migrations.0021_placements").PLACE)
    assert placements() == kept
    SessionPlacement.objects.update(others=[])
    assert portal.command("audit", status=1)["problems"]
    portal.command("reindex")
    assert placements() == kept


def test_a_developer_reads_their_own_sessions_and_no_others(portal):
    developer = portal.member("dev", "collector")
    collector = portal.api("dev")
    mine, loose, theirs = a_run(), a_run().reply("Unattested."), a_run()
    commit = portal.commit(mine, owner="Dev <dev@example.com>", repository=PAYROLL)
    portal.commit(theirs)
    intruder = a_run(parent=theirs)
    portal.take(loose.data, intruder.data)
    Log.objects.filter(digest__in=[loose.digest, intruder.digest]).update(owner="dev")
    assert collector.get(f"logs/{mine.digest}/").status_code == 403

    for roles, limit, refusal in (([], [], 403), (["reviewer"], [PAYROLL + "-other"], 404)):
        change_member(portal.operator, developer, roles, [], repositories=limit)
        pages, api = portal.pages("dev"), portal.api("dev")
        listed = pages.get("/mine/").text
        assert commit[:10] in listed and theirs.digest not in listed and intruder.digest not in listed
        for run in (mine, loose):
            assert run.digest in listed and reads(api, run)
            assert "Fix the rounding" in pages.get(f"/sessions/{run.digest}/").text
            assert pages.get(f"/sessions/{run.digest}/standing/").status_code == 200
        for run in (theirs, intruder):
            assert api.get(f"logs/{run.digest}/").status_code == refusal
            assert pages.get(f"/sessions/{run.digest}/timeline/").status_code == refusal


def test_knowing_the_id_of_an_unsigned_session_does_not_give_it_away(portal):
    portal.member("dev", "collector")
    pages = portal.pages("dev")
    named, labelled, mine = a_run(), a_run(), a_run()
    portal.take(named.data, labelled.data, mine.data)
    Log.objects.filter(digest=mine.digest).update(owner="dev")
    Log.objects.update(received_at=timezone.now() - timedelta(hours=1))
    claims = [a_run(parent=named), a_run(parent=mine)]
    portal.take(*(claim.data for claim in claims))
    Log.objects.filter(digest=claims[0].digest).update(owner="dev")
    portal.commit(a_run(parent=labelled), owner="dev")

    runs = (named, labelled, mine, claims[1])
    assert [pages.get(f"/sessions/{run.digest}/timeline/").status_code for run in runs] == [403, 403, 200, 200]


def test_neither_a_label_nor_revoked_evidence_gives_away_an_attested_session(portal):
    portal.member("dev", "collector")
    pages, key = portal.pages("dev"), PrivateKey.generate()
    trust_key(portal.operator, "stolen", key.public.pem.encode(), ["process"])
    ownerless, joined, labelled, taken = (a_run() for _ in range(4))
    for run in (ownerless, joined, labelled):
        portal.commit(run, repository=PAYROLL, owner="")
    intruder = a_run(parent=ownerless)
    portal.take(intruder.data)
    Log.objects.filter(digest__in=[intruder.digest, labelled.digest]).update(owner="dev")
    portal.commit(a_run(parent=joined), owner="dev")
    portal.take(taken.data, dsse.sign(portal.statement([taken], secrets.token_hex(20), owner="dev"), key))

    def opened():
        runs = (ownerless, joined, labelled, taken)
        return [run for run in runs if pages.get(f"/sessions/{run.digest}/timeline/").status_code == 200]

    assert opened() == [labelled, taken]
    revoke_key(portal.operator, "stolen")
    assert opened() == [labelled]


def test_searches_and_reports_keep_to_the_limit_and_say_so(portal):
    own, other = a_run(), a_run(stack=provider(ELSEWHERE))
    commit, hidden = portal.commit(own), portal.commit(other, repository=PAYROLL)
    everyone, api = portal.api("auditor"), portal.api(portal.limited("limited", "auditor"))

    for caller, subjects in ((everyone, {commit, hidden}), (api, {commit}), (everyone, {commit, hidden})):
        answer = caller.get("impact/?tool=Read").json()
        assert {hit["subject"] for hit in answer["results"]} == subjects
        assert answer["coverage"]["statements"] == len(subjects)
        assert (f"limited to {ORDERS}" in " ".join(answer["coverage"]["gaps"])) == (caller is api)

    portal.command("audit")
    search = api.post("text-searches/", {"text": "rounding"}).json()["id"]
    today = timezone.now().date()
    period = {
        "kind": "ai-act",
        "from": str(today - timedelta(days=9)),
        "to": str(today),
        "with_logs": True,
    }
    report, whole_report = (caller.post("reports/", period).json()["id"] for caller in (api, everyone))
    found = api.get(f"text-searches/{search}/").json()
    assert found["logs"] == [own.digest]
    assert (found["coverage"]["searched"], found["coverage"]["limited_to"]) == (1, [ORDERS])

    assert api.get(f"reports/{whole_report}/zip/").status_code == 404
    archive = zipfile.ZipFile(io.BytesIO(api.get(f"reports/{report}/zip/").getvalue()))
    text = b"".join(name.encode() + archive.read(name) for name in archive.namelist()).decode(errors="replace")
    assert commit in text and own.digest in text and f"limited to {ORDERS}" in text
    assert not any(word in text for word in (hidden, other.digest, ELSEWHERE))
    assert '"last_audit":{' in "".join(text.split())
    assert portal.pages("limited").get(reverse("integrity")).status_code == 403
    trail = api.get("trail/").text
    assert "export.download" in trail and "member.add" not in trail

    # What they made before is gone with the right to see it.
    change_member(portal.operator, portal.member("limited"), ["auditor"], [], repositories=[PAYROLL])
    assert {api.get(path).status_code for path in (f"reports/{report}/zip/", f"text-searches/{search}/")} == {404}


def test_a_release_says_what_it_withholds_and_is_not_exported_without_it(portal):
    ci, clone, spanning = Pipeline(portal), Clone.new(portal.folder / "clone"), a_run()
    own, shared, borrowed = clone.commit(tag="v1"), clone.commit(), clone.commit(tag="v2")
    ci.attest(own)
    ci.attest(shared, run=spanning)
    portal.commit(spanning, commit=borrowed, repository=PAYROLL, owner=f"{ELSEWHERE}@example.com", intents=[ELSEWHERE])
    ci.history(clone)
    name = portal.limited("limited", "auditor")
    pages, api = portal.pages(name), portal.api(name)

    page = pages.get(f"/releases/{borrowed}/").text
    assert "Evidence for 2 of its commits" in page and f"{ELSEWHERE}@" not in page
    for commit, status in ((own, 200), (borrowed, 403)):
        files = [pages.get(reverse(view, args=[commit])) for view in ("release-bill", "release-bundle")]
        assert {answer.status_code for answer in (*files, api.get(f"releases/{commit}/"))} == {status}


def test_every_rule_is_for_a_table_and_its_columns():
    assert all(set(rule.columns) <= set(_columns()[table]) for table, rule in RULES.items())
