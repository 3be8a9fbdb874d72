"""Pages after the first are read from PostgreSQL as they arrive."""

import pytest

from evidence.impact.search.candidates import Narrowing
from evidence.impact.search.hits import Search
from evidence.impact.search.query import Query
from evidence.records.models import Subject
from reviews.demo.producer import commit_subject, process_statement
from tests.portal import a_run


def test_every_page_keeps_to_a_reader_s_repositories(portal):
    commits = {f"{number:040x}": ("mine", "theirs")[number % 2] for number in range(1, 7)}
    for days_ago, (commit, name) in enumerate(commits.items(), 1):
        run, subject = a_run(days_ago), commit_subject(commit, f"https://git.example.com/shop/{name}")
        portal.take(run.data, portal.producer.sign(process_statement(subject, [run])))
    member = portal.member("auditor")
    member.repositories = ["git.example.com/shop/mine"]
    member.save()
    api, address, found = portal.api("auditor"), "impact/?tool=Read&limit=1", []
    while address:
        answer = api.get(address).json()
        found += [hit["subject"] for hit in answer["results"]]
        address = answer["next"]
    assert found == [commit for commit, name in commits.items() if name == "mine"]


def test_an_error_halfway_leaves_the_connection_usable(portal, monkeypatch):
    portal.commit()
    portal.commit()
    search = Search(portal.workspace, Query.read({"tool": "Read"}))
    monkeypatch.setattr(search, "_hit", lambda found: 1 / 0)
    with pytest.raises(ZeroDivisionError) as kept:  # its traceback holds the reader
        search.page(1, narrowing=Narrowing(changed_after=0))
    assert kept.traceback and Subject.objects.count() == 2
