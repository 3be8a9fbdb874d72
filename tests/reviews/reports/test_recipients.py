import pytest

from reviews.reports.models import Export, ExportedLogs
from reviews.reports.recipients import HAD_TEXT, NAMED_THEM, UNCHECKED
from tests.portal import a_run
from tests.reviews.retention.officers import Officers

ALL_TIME = {"from": "2020-01-01", "to": "2100-01-01"}


@pytest.fixture
def hand_to(portal):
    api = portal.api("auditor")

    def make_and_download(recipient, *, then_remove=False, **asked):
        pk = api.post("reports/", asked or ALL_TIME).json()["id"]
        assert api.get(f"reports/{pk}/zip/", {"recipient": recipient}).status_code == 200
        if then_remove:
            remove(portal, pk)
        return pk

    return make_and_download


def remove(portal, pk):
    assert portal.pages("auditor").post(f"/reports/{pk}/").status_code == 302


def who_to_tell(portal, erasure):
    page = portal.pages("ada").get(f"/erasures/{erasure['id']}/recipients/")
    return {handout.download.details["recipient"]: handout.reason for handout in page.context["handouts"]}


def test_an_erasure_by_name_lists_only_those_who_got_the_persons_data(portal, hand_to):
    officers, other = Officers(portal), portal.commit(a_run(400, tool="mcp:john-doe-laptop/read"))
    hand_to("Before her log arrived", then_remove=True)
    hers = portal.commit(a_run(400, tool="mcp:jane-roe-laptop/read"))
    hand_to("The authority")
    hand_to("Counsel", kind="subject", subject=hers, with_logs=True, then_remove=True)
    hand_to("The board", kind="subject", subject=hers, then_remove=True)
    hand_to("Another matter", kind="subject", subject=other, with_logs=True, then_remove=True)
    hand_to("About John", kind="subject", subject=other)
    erasure = officers.erase(mentions=["jane-roe"])
    officers.erase(mentions=["john-doe"])
    assert who_to_tell(portal, erasure) == {"The authority": NAMED_THEM, "Counsel": HAD_TEXT, "The board": UNCHECKED}


def test_an_erasure_of_one_log_lists_those_who_got_its_text(portal, hand_to):
    officers, run = Officers(portal), a_run(400)
    portal.commit(run)
    hand_to("Counsel", with_logs=True, **ALL_TIME)
    hand_to("The board", then_remove=True)
    assert who_to_tell(portal, officers.erase(logs=[run.digest])) == {"Counsel": HAD_TEXT}


def test_a_removed_report_whose_logs_were_never_noted_is_not_ruled_out(portal, hand_to):
    officers = Officers(portal)
    portal.commit(a_run(400).reply("Jane Roe asked."))
    hand_to("The board", then_remove=True)
    hand_to("Searched and clean")
    ExportedLogs.objects.all().delete()
    Export.objects.update(logs_noted=False)
    assert who_to_tell(portal, officers.erase(mentions=["Jane Roe"])) == {"The board": UNCHECKED}
