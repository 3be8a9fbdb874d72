import importlib

from django.apps import apps
from django.db import connection

from evidence.records.models import Log, Repository
from evidence.runtime.models import Allowance
from reviews.demo.producer import commit_subject, process_statement
from tests.portal import OWNER, a_run
from tests.reviews.retention.officers import Officers


def known(portal):
    rows = Repository.objects.of(portal.workspace).values_list("name", "in_evidence", "at_gate")
    return {name: (in_evidence, at_gate) for name, in_evidence, at_gate in rows}


def import_claiming(portal, repository, run=None):
    run = run or a_run(400)
    portal.command("import", portal.registry({"log.json": run.data}, run.digest), "--repository", repository)
    return run


def test_each_repository_that_is_met_has_one_row_which_says_who_named_it(portal):
    commit = portal.commit()
    portal.commit()
    import_claiming(portal, "git@git.example.com:Shop/Orders.git")
    import_claiming(portal, "git.example.com/labs/toy")
    portal.gate(commit, "https://git.example.com/shop/orders.git")
    portal.gate("f" * 40, "git.example.com/bank/ledger")
    long_name = "git.example.com/long/" + "".join(map(str, range(3000)))
    subject = commit_subject("a" * 40, f"https://{long_name}")
    portal.take(portal.producer.sign(process_statement(subject, [a_run()], owner=OWNER)))
    portal.another_workspace().gate(commit, "git.example.com/other/place")
    expected = {
        "git.example.com/shop/orders": (True, True),
        "git.example.com/labs/toy": (False, False),
        "git.example.com/bank/ledger": (False, True),
        long_name: (True, False),
    }
    assert known(portal) == expected
    assert portal.pages("auditor").get("/repositories/", {"q": "labs/*"}).text.count("Only by a log") == 1

    Repository.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute(importlib.import_module("evidence.records.migrations.0006_repositories").FILL)
    assert known(portal) == expected


def test_an_erased_name_does_not_stay_as_a_repository(portal):
    officers = Officers(portal)
    run = import_claiming(portal, "git.example.com/jane-roe/diary", a_run(400).reply("For jane-roe."))
    import_claiming(portal, "git.example.com/jane-roe/shared", a_run(400).reply("For jane-roe."))
    import_claiming(portal, "git.example.com/jane-roe/shared")
    officers.erase(mentions=["jane-roe"])
    assert Log.objects.get(digest=run.digest).repository == ""
    assert list(known(portal)) == ["git.example.com/jane-roe/shared"]
    import_claiming(portal, "git.example.com/jane-roe/diary", run)
    assert list(known(portal)) == ["git.example.com/jane-roe/shared"]


def test_a_form_shows_what_each_pattern_matches_today(portal):
    portal.commit()
    pages = portal.pages("compliance")

    def preview(typed, **options):
        answer = pages.get("/repositories/preview/", {"field": "repositories", "repositories": typed, **options})
        return [(one.count, one.names, "needs its host" in one.refusal) for one in answer.context["previews"]]

    orders = ("git.example.com/shop/orders",)
    typed = "git.example.com/shop\r\ngit.example.com/shp/orders, shop/orders"
    assert preview(typed) == [(1, orders, False), (0, orders, False), (0, orders, True)]
    assert preview("shop/orders", any_host="") == [(1, orders, False)]
    assert orders[0] in pages.get("/repositories/suggestions/", {"repository": "ORD"}).text


def test_an_allowance_from_before_organisations_matched_counts_no_more_than_it_did(portal):
    for name in ("shop/orders", "shop/pay-api", "shop/eu-api/billing"):
        portal.gate("f" * 40, f"git.example.com/{name}")
    kept = ["*", "git.example.com/shop/*", "git.example.com/shop/orders", "git.example.com/bank/new"]
    for pattern in (*kept, "git.example.com/shop", "git.example.com/bank", "git.example.com/shop/*-api"):
        Allowance.objects.create(
            workspace=portal.workspace, reporter=portal.member("collector").user, repository=pattern
        )
    importlib.import_module("evidence.runtime.migrations.0002_allowances_keep_their_reach").keep_reach(apps, None)
    assert set(Allowance.objects.values_list("repository", flat=True)) == {*kept, "git.example.com/shop/pay-api"}
