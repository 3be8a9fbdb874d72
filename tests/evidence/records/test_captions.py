import shutil

import pytest

from apeportal.errors import Unavailable
from evidence.records import caption_keys
from evidence.records.captions import ChangeTitles, captions_of
from evidence.records.models import Caption, Citation, Log, Subject
from tests.reviews.retention.officers import Officers, mentioning


def captions():
    return sorted(captions_of(list(Log.objects.values_list("pk", flat=True))).values())


@pytest.fixture
def runs(portal, monkeypatch):
    """Three sessions, over two sheets of keys."""
    monkeypatch.setattr(caption_keys, "KEYS_PER_SHEET", 2)
    monkeypatch.setattr(caption_keys, "SHEET_LENGTH", 64)
    runs = [mentioning(text=text) for text in ("Refund Ann", "Refund Bo", "Refund Cy")]
    for run in runs:
        portal.take(run.data)
    return runs


def test_an_earlier_copy_of_the_database_does_not_reveal_an_erased_prompt(portal, runs):
    assert captions() == ["Refund Ann", "Refund Bo", "Refund Cy"]
    log = Log.objects.get(digest=runs[1].digest)
    caption = Caption.objects.get(log=log)
    assert Officers(portal).erase(runs[1])["state"] == "done"

    log.save()
    caption.save()
    assert captions() == ["Refund Ann", "Refund Cy"]


def test_reindex_brings_back_captions_whose_keys_are_lost(portal, runs, settings):
    shutil.rmtree(settings.HOME / "logs" / "captions")
    assert captions() == []
    assert len(portal.command("audit", status=1)["problems"]) == 3
    portal.command("reindex")
    assert captions() == ["Refund Ann", "Refund Bo", "Refund Cy"]


def test_lists_open_while_the_log_store_is_away_and_a_search_says_that_it_is(portal, runs, settings):
    pages, subject = portal.pages("auditor"), Subject.objects.get(value=portal.commit(runs[0]))
    assert "Refund Ann" in pages.get("/sessions/").text
    shutil.rmtree(sheets := settings.HOME / "logs" / "captions")
    sheets.touch()
    assert runs[0].digest in pages.get("/sessions/").text
    Citation.objects.update(as_change=True)
    Caption.objects.update(of_change=True)
    assert ChangeTitles([subject.pk]).of(subject.pk) == ""
    with pytest.raises(Unavailable):
        ChangeTitles([subject.pk]).holding("Refund")
