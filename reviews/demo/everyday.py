"""The months of ordinary pull requests between the tour's stories: who does which feature when, and how."""

import itertools
import re
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from reviews.demo.clone import Clone
from reviews.demo.features import FEATURES, Edit, Feature, Slip, Step, feature_of, things_in
from reviews.demo.script import DEVELOPERS, TRACKER_URL
from reviews.demo.session import Session
from reviews.demo.working_days import DAY, STORY_DAYS, is_weekday

# In days ago. The tour's stories have the last days to themselves.
FIRST_DAY = 200
# How many pull requests each session makes, in turn.
SESSION_LENGTHS = (1, 3, 1, 2, 1)
# In each repository, so many sessions do something that a reviewer must see.
RISKY_SESSIONS = 2
SLIP_CHANCE = 0.7
REQUIREMENTS = {"httpx": "0.27", "psycopg": "3.2", "pytest": "8.3", "structlog": "24.4"}
REQUIREMENTS_FILE = "".join(f"{name}=={version}.0\n" for name, version in REQUIREMENTS.items())


class Pull(NamedTuple):
    number: int
    feature: Feature
    # The part of the repository that it is about.
    plural: str


class Sitting(NamedTuple):
    """One person's session."""

    days_ago: float
    person: str
    reviewer: str
    pulls: list[Pull]
    is_risky: bool
    # Its place among the repository's sittings.
    turn: int


def _working_times(clone: Clone, count: int) -> list[float]:
    """In days ago, on weekdays, oldest first. The shop has grown, so they come closer together."""
    days = [day for day in range(STORY_DAYS + 1, FIRST_DAY) if is_weekday(clone.today - day * DAY)]
    times = []
    for number in range(count):
        place = int(len(days) * ((number + clone.random.random()) / count) ** 1.7)
        day = days.pop(min(place, len(days) - 1))
        times.append(day - clone.random.random())
    return sorted(times, reverse=True)


def plan(clone: Clone, sessions: int) -> list[Sitting]:
    """No feature is made twice for one thing."""
    random = clone.random
    things = things_in(clone.name)
    ordinary = list(itertools.product(FEATURES["features"], things))
    random.shuffle(ordinary)
    # Each repository goes on in the list where the one before it stopped.
    kinds = itertools.islice(
        itertools.cycle(FEATURES["risky"]), list(DEVELOPERS).index(clone.name) * RISKY_SESSIONS, None
    )
    risky = {turn: next(kinds) for turn in random.sample(range(sessions), RISKY_SESSIONS)}
    lengths = itertools.cycle(SESSION_LENGTHS)
    people = DEVELOPERS[clone.name]
    number = 0
    sittings = []
    for turn, days_ago in enumerate(_working_times(clone, sessions)):
        if turn in risky:
            chosen = [(risky[turn], random.choice(things))]
        else:
            chosen = [ordinary.pop() for _ in range(next(lengths))]
        pulls = []
        for outline, words in chosen:
            number += 1
            pulls.append(Pull(number, feature_of(outline, words, number), words["plural"]))
        person = people[turn % len(people)]
        reviewer = random.choice([other for other in people if other != person])
        sittings.append(Sitting(days_ago, person, reviewer, pulls, turn in risky, turn))
    return sittings


def _make(agent: Session, edit: Edit) -> None:
    if edit.after:
        lines = Path(edit.path).read_text().splitlines(keepends=True)
        line = next(line for line in lines if line.endswith(edit.after))
        agent.edit(edit.path, line, line + edit.new)
    elif edit.old:
        agent.edit(edit.path, edit.old, edit.new)
    elif Path(edit.path).exists():
        agent.append(edit.path, edit.new)
    else:
        agent.write(edit.path, edit.new)


def run_tests(agent: Session, path: str = "", failure: str = "") -> None:
    """Runs one file's tests, or all. With a `failure`, the file's last test fails with it."""
    source = "".join(file.read_text() for file in ([Path(path)] if path else Path("tests").iterdir()))
    names = re.findall(r"def (test_\w+)", source)
    skipped = source.count("mark.skip")
    passed = len(names) - skipped - bool(failure)
    seconds = round(0.3 + len(names) * agent.clone.random.uniform(0.05, 0.09), 2)
    counts = {"failed": int(bool(failure)), "passed": passed, "skipped": skipped}
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
    lines = ["." * passed + "s" * skipped + "F" * bool(failure), f"{summary} in {seconds}s"]
    if failure:
        lines = ["Exit code 1", lines[0], f"E   {failure}", f"FAILED {path}::{names[-1]}", lines[1]]
    agent.run(f"pytest -q {path}".strip(), "\n".join(lines), seconds)


def _mend(agent: Session, step: Step, slip: Slip, tests: str) -> None:
    run_tests(agent, tests, slip.error)
    edit = next(edit for edit in step.edits if slip.right in edit.new)
    line = next(line for line in edit.new.splitlines(keepends=True) if slip.right in line)
    agent.read(edit.path)
    agent.edit(edit.path, line.replace(slip.right, slip.wrong), line)
    run_tests(agent, tests)


def take(agent: Session, step: Step, plural: str) -> None:
    """The agent looks around, edits, and tests until the tests pass."""
    clone = agent.clone
    tests = f"tests/test_{plural}.py"
    agent.search(step.search, "tests" if "test" in step.search else f"{clone.name}/{plural}")
    for command, output in step.commands:
        agent.run(command, output, 1.4)
    for path in dict.fromkeys(edit.path for edit in step.edits):
        if Path(path).exists():
            agent.read(path)
    slip = step.slip if clone.random.random() < SLIP_CHANCE else None
    for edit in step.edits:
        _make(agent, Edit(edit.path, edit.new.replace(slip.right, slip.wrong), edit.old, edit.after) if slip else edit)
    if step.test:
        agent.append(tests, step.test)
    if slip:
        _mend(agent, step, slip, tests)
    run_tests(agent)
    for command, output in step.afterwards:
        agent.run(command, output, 2)
    agent.reply(step.reply)


def work(clone: Clone, sitting: Sitting) -> Session:
    """Each commit is attested with the session as it then stands. Pull requests reach main by fast-forward.

    A risky one states its intent, by which the demo's reviewers find it.
    """
    is_abandoned = sitting.pulls[0].feature.is_abandoned
    branch = f"pull-{sitting.pulls[0].number}" if is_abandoned else "main"
    clone.begin(sitting.person, clone.ago(sitting.days_ago), branch)
    agent = Session(clone)
    for pull in sitting.pulls:
        ticket = clone.ticket()
        links = ("--pull-request", f"{clone.url}/pull/{pull.number}", "--requirement", f"{TRACKER_URL}/{ticket}")
        first, *later = pull.feature.steps
        for step in (first, *later):
            agent.prompt(clone.random.choice(step.prompts) + (f" See {ticket}." if step is first else ""))
            if step is first:
                agent.mcp("tracker", "get_issue", {"key": ticket}, pull.feature.ticket)
                agent.read(f"tests/test_{pull.plural}.py")
            take(agent, step, pull.plural)
            clone.commit(step.title)
            clone.attest(agent.log, *links, reviewer=sitting.reviewer, intent=step.title if sitting.is_risky else "")
    return agent


def upgrade_by_hand(clone: Clone, person: str, reviewer: str) -> None:
    """Later that day, someone moves a pin, with no agent."""
    line = clone.random.choice(Path("requirements.txt").read_text().splitlines())
    stem, _, patch = line.rpartition(".")
    pin = f"{stem}.{int(patch) + 1}"
    clone.begin(person, clone.now + timedelta(hours=1))
    clone.replace("requirements.txt", line, pin)
    clone.commit(f"Upgrade {pin.replace('==', ' to ')}")
    clone.attest(None, reviewer=reviewer)
