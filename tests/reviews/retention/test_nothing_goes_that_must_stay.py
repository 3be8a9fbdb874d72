"""Imports, revocations, holds, rules, sweeps and erasures in any order, against a model of what must stay.

The model knows which files make a session because it wrote them, and shares no code with the portal's retention.
"""

import itertools
import random
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from evidence.formats.values import sha256, timestamp
from evidence.records.keys import revoke_key, trust_key
from evidence.records.models import Log
from reviews.demo.producer import Producer, commit_subject, process_statement
from reviews.retention.actions import confirm_change, draft_rule, preview_change
from reviews.retention.erasure.tasks import follow_up
from reviews.retention.expiry import start_sweep
from reviews.retention.models import Rule
from tests.log_samples import claude_row, hook, lines
from tests.portal import a_run
from tests.reviews.retention.officers import NAME, Officers

REPOSITORIES = ["git.example.com/shop/orders", "git.example.com/pay/ledger"]
TYPES = ["code-development", "code-review"]
KEYS = ["first", "second", "stranger"]
# Where a session is one transcript, evidence often cites all of it, and then its key matters.
SESSIONS, LONE_TRANSCRIPTS = 7, 10
CHANGES = ["nothing", "release", "add", "hold", "import"]
# In days. Each is far from the end of every period, so the model needs no calendar.
YOUNG, OLD, ANCIENT = 30, 400, 1000
MONTHS, FLOOR_DAYS = [6, 24], 183


@dataclass(frozen=True)
class File:
    data: bytes
    session: int
    age: int
    mentions: bool = False

    @property
    def digest(self):
        return sha256(self.data)

    def __repr__(self):
        return f"<{self.digest[:6]} of session {self.session}, {self.age} days old>"


@dataclass(frozen=True)
class Claim:
    file: File
    commit: str
    repository: str
    process_type: str
    key: str
    age: int


@dataclass(frozen=True)
class Period:
    months: int
    repository: str
    process_type: str

    def covers(self, claim):
        return self.repository in ("", claim.repository) and self.process_type in ("", claim.process_type)


class Model:
    def __init__(self):
        self.arrived, self.gone, self.claims = set(), set(), set()
        self.trusted, self.ever_trusted = {"first", "second"}, {"first", "second"}
        # By the portal's ids: each hold's scope, each rule's period, and each access request's files.
        self.holds, self.periods, self.asked_for = {}, {}, {}

    @property
    def stored(self):
        return self.arrived - self.gone

    def session_of(self, file):
        return {other for other in self.arrived if other.session == file.session}

    def citing(self, files):
        return {claim for claim in self.claims if claim.file in files}

    def is_held(self, file):
        session = self.session_of(file)
        names = {other.digest for other in session}
        for claim in self.citing(session):
            names |= {claim.commit, claim.repository}
        return not names.isdisjoint(self.holds.values())

    def is_under_floor(self, file):
        signed = [claim.age for claim in self.citing({file}) if claim.key in self.ever_trusted]
        return min([file.age, *signed]) < FLOOR_DAYS

    def may_expire(self, file):
        session, periods = self.session_of(file), list(self.periods.values())
        claims = self.citing(session)
        verified = {claim.file for claim in claims if claim.key in self.trusted}
        if self.is_held(file) or any(session & self.stored & files for files in self.asked_for.values()):
            return False
        if not all(any(period.covers(claim) for period in periods) for claim in claims):
            return False
        uncited = (session & self.stored) - {claim.file for claim in claims}
        if uncited and not verified and not any(not p.repository and not p.process_type for p in periods):
            return False
        if session & self.stored <= verified:
            periods = [period for period in periods if any(map(period.covers, claims))]
        return min(thing.age for thing in session | claims) > max(period.months for period in periods) * 31


def ago(days):
    return timestamp(timezone.now() - timedelta(days=days))


def write_session(number, chance):
    """A snapshot, the transcript that it is the start of, a subagent's log and the hook log."""
    name = str(uuid.UUID(int=chance.getrandbits(128)))
    began = chance.choice([OLD, OLD, OLD, ANCIENT])
    ended = chance.choice([began, began, began, OLD, YOUNG])
    mentions = chance.random() < 0.6
    first = claude_row("user", "Fix the rounding.", "1", sessionId=name, timestamp=ago(began))
    last = claude_row("user", f"Tell {NAME}." if mentions else "Go on.", "2", sessionId=name, timestamp=ago(ended))
    helper = first | {"uuid": "3", "isSidechain": True, "agentId": name[:8]}
    started = hook("SessionStart", session_id=name, apeportal={"ts": ago(began), "harness": "claude-code"})
    return [
        File(lines(first), number, began),
        File(lines(first, last), number, ended, mentions),
        File(lines(helper), number, began),
        File(lines(started), number, began),
    ]


seeds = st.integers(0, 2**32)


class Deleting(RuleBasedStateMachine):
    """Each step draws one seed and makes its choices from that, which spreads them more evenly over few examples."""

    def __init__(self, portal, happened):
        super().__init__()
        self.portal, self.officers, self.model, self.happened = portal, Officers(portal), Model(), happened
        self.producers = {name: Producer() for name in KEYS}
        for name in sorted(self.model.trusted):
            trust_key(portal.operator, name, self.producers[name].key.public.pem.encode())

    def pick(self, chance, files):
        return chance.choice([file for file in self.files if file in files])

    def gone(self):
        deleted = Log.objects.of(self.portal.workspace).filter(state__in=Log.DELETED)
        digests = set(deleted.values_list("digest", flat=True))
        return {file for file in self.files if file.digest in digests}

    def sign(self, chance, file):
        key = chance.choice(["first", "first", "second", "second", "stranger"])
        age = chance.choice([file.age] * 7 + [YOUNG])
        claim = Claim(file, chance.randbytes(20).hex(), chance.choice(REPOSITORIES), chance.choice(TYPES), key, age)
        statement = process_statement(
            commit_subject(claim.commit, f"https://{claim.repository}"),
            [a_run(ANCIENT + 1)],
            sessionsLogs=[{"digest": {"sha256": file.digest}}],
            processType=claim.process_type,
            endTimestamp=ago(claim.age),
        )
        self.model.claims.add(claim)
        return self.producers[key].sign(statement)

    def take(self, chance, files, cited):
        everything = [file.data for file in files] + [self.sign(chance, file) for file in cited]
        chance.shuffle(everything)
        self.portal.take(*everything)
        self.model.arrived.update(files)

    @initialize(seed=seeds)
    def begin(self, seed):
        chance = random.Random(seed)
        self.seed = seed
        self.files = [file for number in range(SESSIONS) for file in write_session(number, chance)]
        lone = [write_session(SESSIONS + number, chance)[1] for number in range(LONE_TRANSCRIPTS)]
        early = chance.sample(self.files, 13)
        self.files += lone
        self.take(chance, lone + early, lone + early[:9] + chance.sample(self.files, 2))
        self.model.holds[self.officers.hold(logs=[early[0].digest])] = early[0].digest
        self.hold(chance.random())
        self.start_rule(seed)

    @rule(seed=seeds)
    def import_logs(self, seed):
        chance = random.Random(seed)
        self.take(chance, chance.sample(self.files, 3), [])

    @rule(seed=seeds)
    def import_evidence(self, seed):
        chance = random.Random(seed)
        self.take(chance, [], chance.sample(self.files, 2))

    @precondition(lambda self: self.model.trusted)
    @rule(seed=seeds)
    def revoke(self, seed):
        name = random.Random(seed).choice(sorted(self.model.trusted))
        revoke_key(self.portal.operator, name)
        self.model.trusted.remove(name)

    @rule(seed=seeds)
    def hold(self, seed):
        chance = random.Random(seed)
        names = {
            "logs": [file.digest for file in self.files],
            "subjects": sorted(claim.commit for claim in self.model.claims),
            "repositories": REPOSITORIES,
        }
        scope = chance.choice(["logs", "logs", "subjects", "subjects", "repositories"])
        name = chance.choice(names[scope])
        self.model.holds[self.officers.hold(**{scope: [name]})] = name

    @precondition(lambda self: self.model.holds)
    @rule(seed=seeds)
    def release(self, seed):
        number = random.Random(seed).choice(sorted(self.model.holds))
        self.officers.release(number)
        del self.model.holds[number]

    @rule(seed=seeds)
    def start_rule(self, seed):
        """A short rule for anything is the usual first one, with longer ones for some of the work."""
        chance = random.Random(seed)
        wanted = [Period(6, "", "")] if not self.model.periods and chance.random() < 0.85 else []
        scope = chance.choice([*itertools.product(REPOSITORIES, ["", *TYPES]), *itertools.product([""], TYPES)])
        for period in [*wanted, Period(24 if wanted else chance.choice(MONTHS), *scope)]:
            started = draft_rule(self.portal.operator, period.months, period.repository, period.process_type)
            self.model.periods[started.pk] = period
            self.confirm(started)

    @precondition(lambda self: self.model.periods)
    @rule(seed=seeds)
    def end_rule(self, seed):
        self.end(random.Random(seed).choice(sorted(self.model.periods)))

    def end(self, number):
        ending = Rule.objects.get(pk=number)
        preview_change(self.portal.operator, ending)
        del self.model.periods[ending.pk]
        self.confirm(ending)

    def due(self):
        return set(filter(self.model.may_expire, self.model.stored)) if self.model.periods else set()

    def confirm(self, changed):
        confirm_change(self.portal.operator, changed)
        assert set(changed.preview.result["listed"]) == {file.digest for file in self.due()}

    @rule()
    def sweep(self):
        due = self.due()
        start_sweep(self.portal.operator)
        went = self.gone() - self.model.gone
        assert not went - due, "the sweep deleted what must stay"
        assert not due - went, "the sweep left what is due"
        self.model.gone |= went
        self.happened.update(expired=len(went), spared=len(self.model.stored))

    @rule()
    def ask_for_access_or_answer(self):
        if self.model.asked_for:
            number, _ = self.model.asked_for.popitem()
            assert self.officers.first.post(f"erasures/{number}/answered/").status_code == 200
        else:
            number = self.officers.propose(mentions=[NAME], kind="access")
            self.model.asked_for[number] = {file for file in self.model.stored if file.mentions}

    def shown_as_going(self, request, ground):
        passable = (None, "floor") if ground else (None,)
        shown = {log["digest"] for log in request["logs"] if log["choice"] == "erase" and log["kept_by"] in passable}
        return {file for file in self.model.stored if file.digest in shown}

    def change_meanwhile(self, chance, number, change):
        """What can happen while the approver reads."""
        if change == "release":
            while self.model.holds:
                self.release(chance.random())
        elif change == "add":
            assert self.officers.choose(number, add=[self.pick(chance, self.model.stored).digest]).status_code == 200
        elif change == "hold":
            self.hold(chance.random())
        elif change == "import":
            self.take(chance, [file for file in self.files if file.mentions], chance.sample(self.files, 2))

    @precondition(lambda self: self.model.stored)
    @rule(seed=seeds, change=st.sampled_from(CHANGES))
    def erase(self, seed, change):
        chance, model = random.Random(seed), self.model
        asked = {self.pick(chance, model.stored) for _ in range(3)}
        mentions = chance.choice([[], [NAME]])
        number = self.officers.propose(logs=sorted(file.digest for file in asked), mentions=mentions)
        asked |= {file for file in model.stored if mentions and file.mentions}
        ground = chance.choice(["", "", "GDPR Art. 17(1)(b)"])
        request = self.officers.read(number)
        seen = self.shown_as_going(request, ground)

        self.change_meanwhile(chance, number, change)
        has_changed = change != "nothing"
        answer = self.officers.try_approving(number, basis=request["basis"], floor_ground=ground)
        assert answer.status_code in ((202, 409) if has_changed else (202,))
        free = {file for file in model.stored if not model.is_held(file) and (ground or not model.is_under_floor(file))}
        went = self.gone() - model.gone
        assert not went - seen, "the erasure deleted what its approver did not see going"
        assert not went - free, "the erasure deleted what must stay"
        assert not (asked & free) - went or has_changed, "the erasure left what it was asked to delete"
        assert not went or answer.status_code == 202
        model.gone |= went
        self.happened.update(erased=len(went), kept=len(asked - free))

    @rule()
    def let_waiting_requests_return(self):
        follow_up(self.portal.workspace)

    @invariant()
    def nothing_else_goes_and_nothing_comes_back(self):
        stored = Log.objects.of(self.portal.workspace).filter(state=Log.State.PRESENT).exclude(key=None)
        assert set(stored.values_list("digest", flat=True)) == {file.digest for file in self.model.stored}

    def teardown(self):
        """Hypothesis leaves some rules out of each example, so every example ends with the acts that delete."""
        if sys.exception() or not self.model.arrived:
            return
        model = self.model
        if model.trusted:
            self.revoke(self.seed)
        self.sweep()
        if model.stored:
            self.erase(self.seed, "nothing")
        self.take(random.Random(self.seed), [file for file in self.files if file.mentions], [])
        if not model.asked_for:
            self.ask_for_access_or_answer()
        for number in [number for number, period in model.periods.items() if period.months > 6]:
            self.end(number)
        if model.stored:
            self.erase(self.seed + 1, "release")
        self.sweep()


def test_the_portal_deletes_what_is_due_and_never_what_must_stay(portal):
    numbers, happened = itertools.count(), Counter()

    def machine():
        return Deleting(portal.another_workspace(f"example-{next(numbers)}"), happened)

    quick = settings(max_examples=8, stateful_step_count=12, phases=[Phase.generate])  # shrinking takes many minutes
    run_state_machine_as_test(machine, settings=quick)
    assert all(happened[outcome] for outcome in ("expired", "spared", "erased", "kept")), happened
