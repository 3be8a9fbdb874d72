import contextlib
import threading
import uuid

import pytest
from celery.exceptions import Retry
from django.db import connection

from apeportal.errors import Invalid
from apeportal.jobs import parts, tasks
from apeportal.jobs.models import Part
from apeportal.workspaces.actors import Actor
from tests.job_samples import give_names

doers = {}


def square(actor, number):
    if number < 0:
        raise Invalid("That is negative.")
    doers.setdefault(number, []).append(threading.current_thread())
    return number * number


@pytest.fixture
def actor(portal, settings, monkeypatch):
    give_names(monkeypatch, square)
    settings.EMBEDDED_DATABASE = False
    doers.clear()
    return Actor.portal(portal.workspace)


def test_each_part_is_done_once_and_answers_in_order(actor, monkeypatch):
    helpers = []

    def help_with(pk):
        with contextlib.suppress(Retry):
            tasks.part_task(pk)
        connection.close()

    def deliver(pk):
        helpers.append(helper := threading.Thread(target=help_with, args=[pk]))
        helper.start()
        if len(helpers) == 1:
            helper.join()  # the others race with the offerer, who may win every time

    monkeypatch.setattr(tasks.part_task, "delay", deliver)
    assert list(parts.spread(actor, square, range(40))) == [number * number for number in range(40)]
    for helper in helpers:
        helper.join()
    assert all(len(threads) == 1 for threads in doers.values())
    assert {threads[0] for threads in doers.values()} & set(helpers)
    assert not Part.objects.exists()


def test_lost_messages_lose_no_work(actor, monkeypatch):
    monkeypatch.setattr(tasks.part_task, "delay", lambda pk: None)
    assert list(parts.spread(actor, square, range(20))) == [number * number for number in range(20)]


def test_a_failure_is_raised_where_the_work_began(actor):
    with pytest.raises(Invalid, match="negative"):
        list(parts.spread(actor, square, [1, -1, 2]))
    assert not Part.objects.exists()


def test_only_abandoned_parts_are_dropped(actor):
    def drop():
        parts.drop_abandoned(actor.workspace)
        connection.close()

    abandoned = Part.objects.create(workspace=actor.workspace, whole=uuid.uuid4(), function="gone", share=1)
    results = parts.spread(actor, square, [1, 2, 3])
    assert next(results) == 1
    (sweep := threading.Thread(target=drop)).start()
    sweep.join()
    assert not Part.objects.filter(pk=abandoned.pk).exists()
    assert list(results) == [4, 9]
