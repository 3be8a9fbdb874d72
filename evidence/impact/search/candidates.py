"""What a search looks at, and how far it has got."""

import re
from collections.abc import Collection, Generator
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec

from apeportal.errors import Invalid
from evidence.formats.values import EARLIEST
from evidence.impact.search.classify import CandidateLog, CandidateStatement

MICROSECOND = timedelta(microseconds=1)
# In microseconds since `EARLIEST`. Much more would not fit a datetime.
LATEST_CURSOR = 23 * 10**16


class Narrowing(NamedTuple):
    """Limits a search, for callers that know where to look. None is no limit."""

    subjects: Collection[int] | None = None
    logs: Collection[int] | None = None
    # Only subjects that have changed since this reading of the workspace's clock.
    changed_after: int | None = None
    # With `subjects`: the digests of the only statements that count, besides sign-offs.
    statements: Collection[str] | None = None
    # With `logs`: the ids of the only running executions that count.
    executions: Collection[str] = ()


class Stage(StrEnum):
    """What a search looks at, in this order. Each is a cursor's first letter."""

    EXECUTIONS = "e"
    SUBJECTS = "s"
    # Those that no evidence cites.
    LOGS = "l"


class Position(NamedTuple):
    """The last candidate that a search has dealt with."""

    stage: Stage = Stage.EXECUTIONS
    at: datetime | None = None
    pk: int = 0

    @classmethod
    def read(cls, cursor: str) -> Self:
        if not cursor:
            return cls()
        found = re.fullmatch(r"([esl])(\d{1,18})\.(\d{1,18})", cursor)
        if not found or int(found[2]) > LATEST_CURSOR:
            raise Invalid("The cursor is not one that a search gave. Start again from the first page.")
        return cls(Stage(found[1]), at=EARLIEST + int(found[2]) * MICROSECOND, pk=int(found[3]))

    @property
    def cursor(self) -> str:
        if not self.at:
            return ""
        return f"{self.stage}{(self.at - EARLIEST) // MICROSECOND}.{self.pk}"


class Candidate(msgspec.Struct, array_like=True, gc=False):
    """A subject, or a log that no evidence cites, that may be a hit. The queries give its fields in this order."""

    pk: int
    at: datetime
    # None where it cannot be told whether it lies in the time window and the repositories.
    in_scope: bool | None
    repository: str
    owner: str
    subject: str | None
    statements: list[CandidateStatement]
    # The logs of its sessions that its evidence does not cite, and that list a matching component.
    uncited: list[CandidateLog]
    # Set only if it is no subject.
    log: CandidateLog | None
    # Set if it is a running execution. `log` then has its components, and no digest.
    execution: str | None = None

    @property
    def position(self) -> Position:
        return Position(stage_of(self.subject, self.execution), self.at, self.pk)


Candidates = Generator[Candidate, None, None]


def stage_of(subject: str | None, execution: str | None) -> Stage:
    return Stage.EXECUTIONS if execution else Stage.SUBJECTS if subject else Stage.LOGS
