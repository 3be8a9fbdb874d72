import random
import re

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from reviews.gate.tasks import judge_changed
from tests.portal import a_run


def test_the_list_finds_a_subject_by_short_id_title_or_owner(portal):
    wanted, other = portal.commit(intents=["Round VAT"], owner="priya@example.com"), portal.commit()
    pages = portal.pages("auditor")
    for query in (wanted[:7].upper(), "round vat", "priya@"):
        text = pages.get("/subjects/", {"q": query}).text
        assert wanted in text and other not in text, query


def test_the_page_sets_apart_what_no_trusted_key_vouches_for(portal):
    commit, stranger = portal.commit(run := a_run()), PrivateKey.generate()
    portal.take(dsse.sign(portal.statement([run], commit), stranger))
    pages = portal.pages("auditor")
    assert re.findall(r"</span> (unverified|verified)<", pages.get(f"/subjects/{commit}/").text) == [
        "unverified",
        "verified",
    ]
    portal.take(dsse.sign(portal.statement([run], commit, tools=[{"name": "Planted"}]), stranger))
    vouched, _, rest = pages.get(f"/subjects/{commit}/").text.partition("Named only by unverified evidence")
    assert "Planted" in rest and "Planted" not in vouched


def test_text_too_long_for_an_index_is_imported_sorted_and_found(portal):
    long = "".join(map(chr, random.Random(1).choices(range(0x20000, 0x2A000), k=3000)))
    wanted, other = portal.commit(owner=long + "@tail"), portal.commit()
    pages = portal.pages("auditor")
    for query, commits in (("sort=-owner", [wanted, other]), ("q=@TAIL", [wanted])):
        assert [row.value for row in pages.get(f"/subjects/?{query}").context["page"].rows] == commits


def test_the_filter_and_the_chart_admit_what_is_not_judged_yet(portal):
    pages, escalated, _ = portal.pages("auditor"), portal.commit(reviewers=None), portal.commit()
    assert "still being worked out" in pages.get("/subjects/?verdict=escalate").text
    assert pages.get("/verdict-chart/").context["totals"] == {"block": 0, "escalate": 0, "pass": 0, "unjudged": 2}
    judge_changed(portal.workspace)
    filtered = pages.get("/subjects/?verdict=escalate")
    assert [row.value for row in filtered.context["page"].rows] == [escalated]
    assert "still being worked out" not in filtered.text
