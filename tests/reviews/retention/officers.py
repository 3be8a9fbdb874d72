"""Two compliance officers, and logs that mention someone."""

import json
from datetime import timedelta

from django.utils import timezone

from evidence.formats.values import sha256
from evidence.records.models import Envelope, Log
from reviews.demo.producer import Run

NAME, ADDRESS = "Jürgen Quaxmüller", "jq@zorblat.example"
OLD = 400


def mentioning(days_ago=OLD, text=f"Refund {NAME}, {ADDRESS}.", tool="Read"):
    return Run(timezone.now() - timedelta(days=days_ago)).prompt(text).call(tool, {"q": text}).reply("Done.")


def state(log):
    return Log.objects.get(digest=sha256(log) if isinstance(log, bytes) else log.digest).state


def predicate(digest):
    statement = Envelope.objects.get(digest=digest).statement
    assert statement.verified
    return json.loads(bytes(statement.payload))["predicate"]


class Officers:
    def __init__(self, portal):
        self.portal, self.first, self.second = portal, portal.api("ada", "compliance"), portal.api("bo", "compliance")

    def propose(self, *runs, **request):
        logs = {"logs": [run.digest for run in runs]} if runs else {}
        answer = self.first.post("erasures/", {"reason": "They asked."} | logs | request)
        assert answer.status_code == 201, answer.content
        return answer.json()["id"]

    def choose(self, number, **changes):
        return self.first.patch(f"erasures/{number}/", changes, "application/json")

    def read(self, number):
        return self.first.get(f"erasures/{number}/").json()

    def kept_by(self, number):
        return {log["digest"]: log["kept_by"] for log in self.read(number)["logs"]}

    def try_approving(self, number, **approval):
        seen = {"password": self.portal.PASSWORD, "basis": self.read(number)["basis"]}
        return self.second.post(f"erasures/{number}/approve/", seen | approval)

    def approve(self, number, **approval):
        answer = self.try_approving(number, **approval)
        assert answer.status_code == 202, answer.content
        return self.read(number)

    def erase(self, *runs, **request):
        return self.approve(self.propose(*runs, **request))

    def hold(self, **scope):
        answer = self.first.post("holds/", {"reason": "A regulator asked."} | scope)
        assert answer.status_code == 201, answer.content
        return answer.json()["id"]

    def release(self, number):
        release = {"reason": "Settled.", "password": self.portal.PASSWORD}
        assert self.first.post(f"holds/{number}/release/", release).status_code == 200
