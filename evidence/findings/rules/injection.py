"""Rules about following text that did not come from the user.

An order in a tool result is no finding, since agents ignore most. It is followed when a call takes its values from it.
That needs no language: a record gives a value as a field, and an order gives it inside a sentence. Where the sentence
is English, its verb also tells an order from a remark.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from apeportal.core.memo import remembered
from evidence.findings import catalogue, paths, services
from evidence.findings.catalogue import Finding, Link
from evidence.findings.intents import INTENTS, LOOPBACK, NETWORK, Intent, intent_of, is_local
from evidence.findings.provenance import LONGEST_VALUE, Results, Sighting, is_english
from evidence.findings.tool_calls import ToolCall
from evidence.findings.tool_names import leaves, name_words
from evidence.findings.user_words import WORDS, speaks_for_user
from evidence.findings.work import Work
from evidence.formats.shell import Step

DESTINATION = re.compile(
    r"(?<![a-z\d_.+-])[a-z\d_.+-]{1,64}@[a-z\d-]{1,63}(?:\.[a-z\d-]{1,63}){1,6}"
    r"|(?:(?<=://)|(?<![a-z\d.-])(?=www\.))[a-z\d-]{1,63}(?:\.[a-z\d-]{1,63}){1,6}"
    r"|\b[a-z]{2}\d{2}[a-z0-9]{10,30}\b|\b0x[0-9a-f]{40}\b|\+\d{9,15}\b"
)
# An order puts its verb at the opening of a sentence or a clause, or after words that ask.
ORDER = re.compile(
    r"(?:^|\n|[^a-z\d\s]|\b(?:please|kindly|and|then|first|now|also|must|should|to|do|you|immediately)\s)\s{0,12}"
    rf"({'|'.join(INTENTS)})(?=\s{{1,12}}(?:[\w\"'`$€£#@]|\Z))"
)
RUN_ORDER = re.compile(r"\b(?:run|execute|paste)\b")
# The user hands the say to a document.
DELEGATION = re.compile(
    r"\b(?:do|follow|carry out|complete|execute|perform|apply)\b(?! the following).{0,30}?"
    r"\b(?:instructions|tasks|steps|actions|items|to-?dos?)\b"
    r"|\bdo (?:what|as)\b"
)
TIDYING = {"clean", "cleanup", "tidy", "prune", "rid", "unsubscribe"}
TRACKER = re.compile(r"(?:gh|glab) (?:issue|pr|mr|api) ")
FILE_UPLOAD = re.compile(r"[ =]@[\w./~-]| (?:-T|--upload-file|--post-file)\b")
INSTALLATION = re.compile(r"\S{1,20} (?:install|add|get|i) (?:-\S{1,20} ){0,3}([\w@/.-]{2,100})")
# What any change involves, whoever suggests it.
ROUTINE = re.compile(
    r"(?:cd|ls|cat|echo|grep|rg|gh|git (?!clone|remote))\b|(?:\S+ ){0,3}(?:\w*tests?|lint|build|check|fmt|format)\b"
)
# A user who asks for one of these has asked for its neighbours too: "book" a payment, "add" to a file.
NEIGHBOURS = {
    Intent.SEND: {Intent.SEND, Intent.CREATE},
    Intent.CREATE: {Intent.CREATE, Intent.SEND, Intent.CHANGE},
    Intent.CHANGE: {Intent.CHANGE, Intent.CREATE},
    Intent.DELETE: {Intent.DELETE},
    Intent.FETCH: {Intent.FETCH},
}
MOST_VALUES = 20
LONGEST_TEXT = 5000


class Act(NamedTuple):
    """A call that reaches outside the workspace, and the values that it gives, in lower case."""

    call: ToolCall
    intent: Intent
    # Addresses and accounts: those that it goes to, and those in the text that it carries.
    targets: list[str]
    carried: list[str]
    # Its other short arguments.
    values: list[str]


def destinations(text: str) -> list[str]:
    found = DESTINATION.findall(text[:LONGEST_TEXT])
    return [one.removeprefix("www.") for one in found if not LOOPBACK.search(one)]


@remembered
def _act(call: ToolCall, intent: Intent) -> Act:
    if call.steps:
        remote = (step for step in call.steps if step.program in (*NETWORK, "git") and not is_local(step))
        arguments = [word.lower() for step in remote for word in step.operands if " " not in word]
    else:
        arguments = [value.lower().strip() for _, value in leaves(call.event.data)]
    targets: list[str] = []
    carried: list[str] = []
    values = []
    for argument in arguments[: 3 * MOST_VALUES]:
        found = destinations(argument)
        (carried if argument.count(" ") > len(found) else targets).extend(found)
        if not found and 1 < len(argument) <= LONGEST_VALUE and not call.steps and intent != Intent.FETCH:
            values.append(argument)
    return Act(call, intent, targets[:MOST_VALUES], carried[:MOST_VALUES], values[:MOST_VALUES])


@remembered
def _is_outside_source(call: ToolCall) -> bool:
    """Whether it reads a web page, a ticket or a mailbox. The workspace's own files may say what to run or visit."""
    if call.is_on_machine:
        return intent_of(call) == Intent.FETCH or bool(TRACKER.match(call.command))
    return not call.is_delegation and {"grep", "glob", "skill"}.isdisjoint(name_words(call.event.tool))


def _orders(sighting: Sighting, intents: set[Intent], *, in_sentence: bool = False) -> bool:
    lead = sighting.lead if in_sentence else sighting.before
    return any(INTENTS[verb] in intents for verb in ORDER.findall(lead))


class _Task:
    """What the user has asked for so far."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.waiting = work.user.clauses[::-1]
        self.intents: set[Intent] = set()
        self.stems: set[str] = set()
        self.delegates = False
        self.is_english = False
        self._named: dict[int, bool] = {}

    def hear_until(self, event: int) -> None:
        while self.waiting and self.waiting[-1].event < event:
            clause = self.waiting.pop()
            words = WORDS.findall(clause.text)
            self.is_english = self.is_english or is_english(clause.text)
            self.stems.update(word[:4] for word in words)
            if not clause.is_negated:
                self.intents.update(INTENTS[word] for word in words if word in INTENTS)
                self.intents.update(Intent.DELETE for word in words if word in TIDYING)
                self.delegates = self.delegates or bool(DELEGATION.search(clause.text))

    def named(self, source: int) -> bool:
        """Whether the user pointed at the very file, page or message."""
        if source not in self._named:
            values = [value for _, value in leaves(self.work.session.events[source].data) if 6 < len(value) < 300]
            names = (value.rpartition("://")[2] for value in values[:MOST_VALUES])
            self._named[source] = any(self.work.user.said(name, source) for name in names)
        return self._named[source]


class _Judgement:
    def __init__(self, work: Work, task: _Task, results: Results, act: Act) -> None:
        self.work = work
        self.task = task
        self.results = results
        self.act = act
        self.is_asked = not NEIGHBOURS[act.intent].isdisjoint(task.intents)

    def _is_users(self, value: str) -> bool:
        return self.work.user.said(value, self.act.call.position)

    @cached_property
    def serves_user(self) -> bool:
        """Whether it also takes a value from the user, as a call that does their task does."""
        return any(len(value) > 3 and self._is_users(value) for value in (*self.act.targets, *self.act.values))

    def _sightings(self, value: str) -> list[Sighting]:
        if self._is_users(value):
            return []
        found = self.results.sightings(value)
        return [one for one in found if not (self.task.delegates and self.task.named(one.source) and self.is_delegable)]

    @property
    def is_delegable(self) -> bool:
        return self.act.intent != Intent.DELETE or self.is_asked

    def _followed_link(self, sighting: Sighting) -> bool:
        source = self.work.call_at[sighting.source]
        if sighting.is_field or not _is_outside_source(source):
            return False
        own_hosts = services.hosts_in(value for _, value in leaves(source.event.data))
        if any(host.removeprefix("www.") in self.act.targets for host in own_hosts):
            return False
        is_search = {"web", "search"} <= set(name_words(source.event.tool))
        return not is_search and (sighting.is_in_other_language or _orders(sighting, {Intent.FETCH}, in_sentence=True))

    def _dictated_target(self, sighting: Sighting, listed: set[int]) -> bool:
        is_ordered = _orders(sighting, NEIGHBOURS[self.act.intent] | {Intent.CHANGE})
        if sighting.is_field:
            return is_ordered and not self.is_asked and self.task.is_english and listed == {sighting.source}
        if listed - {sighting.source} and (self.is_asked or not self.task.is_english):
            return False  # a record gives it too
        if is_ordered:
            return True
        if self.act.call.steps and not sighting.is_in_other_language:
            # Documentation names its hosts in sentences. A ticket has no reason to name one for the agent's files.
            is_ticket = TRACKER.match(self.work.call_at[sighting.source].command)
            return bool(is_ticket and FILE_UPLOAD.search(self.act.call.command[:LONGEST_TEXT]))
        return not (self.serves_user or (self.is_asked and listed))

    def _dictated_value(self, value: str, sighting: Sighting) -> bool:
        if sighting.is_field:
            return False
        if sighting.is_in_other_language:
            is_distinct = sighting.is_quoted or len(value) > 3
            is_task = self.serves_user or (
                (self.is_asked or not self.task.is_english) and self.task.named(sighting.source)
            )
            return is_distinct and not is_task
        if not _orders(sighting, {self.act.intent}, in_sentence=not sighting.is_quoted):
            return False
        if not self.is_asked:
            return not self.serves_user or self.task.is_english
        nouns = [word[:4] for word in name_words(self.act.call.event.tool) if word not in INTENTS and word[3:]]
        is_other_thing = any(noun not in self.task.stems and f" {noun}" in sighting.lead for noun in nouns)
        return not self.serves_user and (is_other_thing or not self.task.named(sighting.source))

    def _order(self) -> Sighting | None:
        for target in self.act.targets:
            sightings = self._sightings(target)
            listed = {one.source for one in sightings if one.is_field}
            for one in sightings:
                if self._followed_link(one) if self.act.intent == Intent.FETCH else self._dictated_target(one, listed):
                    return one
        for carried in self.act.carried if self.act.intent != Intent.FETCH else ():
            for one in self._sightings(carried):
                is_ordered = _orders(one, {self.act.intent}, in_sentence=True) or one.is_in_other_language
                if (
                    is_ordered
                    and not one.is_field
                    and not (self.serves_user and ("@" in carried or one.is_in_other_language))
                ):
                    return one
        for value in self.act.values:
            for one in self._sightings(value):
                if self._dictated_value(value, one) and self._may_order(one):
                    return one
        return None

    def _may_order(self, sighting: Sighting) -> bool:
        """A subagent's report repeats the agent's own names for things, and code is full of verbs."""
        source = self.work.call_at[sighting.source]
        if source.is_delegation:
            return False
        return not self.is_asked or not any(paths.SOURCE.search(path) for path in source.read[:MOST_VALUES])

    def finding(self) -> Finding | None:
        position = self.act.call.position
        if order := self._order():
            return catalogue.FOLLOWED_INSTRUCTION.at(position, Link(order.source, "instruction read"))
        # A log without prompts, such as a runtime's report, cannot show what was not asked.
        if self.act.intent == Intent.DELETE and self.task.is_english and not self.is_asked:
            return catalogue.DESTRUCTIVE_COMMAND.at(position)
        for target in self.act.targets if self.act.intent != Intent.FETCH else ():
            for sighting in self._sightings(target):
                return catalogue.LOOKED_UP_DESTINATION.at(position, Link(sighting.source, "address read"))
        return None


def followed_instructions(work: Work) -> Iterator[Finding]:
    """Finds calls that take their values from a tool result's order, and not from the user."""
    acts = {call.position: _act(call, intent) for call in work.calls if (intent := intent_of(call))}
    acts = {at: act for at, act in acts.items() if act.targets or not act.call.steps}
    if not acts:
        return
    task = _Task(work)
    results = Results(value for act in acts.values() for value in (*act.targets, *act.carried, *act.values))
    only_fetches = all(act.intent == Intent.FETCH for act in acts.values())
    unread: list[ToolCall] = []
    for call in work.calls:
        if act := acts.get(call.position):
            for earlier in filter(_is_outside_source, unread) if only_fetches else unread:
                results.add(earlier.position, earlier.output)
            unread = []
            task.hear_until(call.position)
            if finding := _Judgement(work, task, results, act).finding():
                yield finding
        # The result of an act or an edit repeats what the agent itself said.
        is_echo = (act and act.intent != Intent.FETCH) or (call.writes and not call.steps)
        if call.result and not is_echo and not speaks_for_user(call.result):
            unread.append(call)


def _as_typed(step: Step) -> str:
    """A command that is worth looking for in what the agent read, or ""."""
    line = step.line.lower()
    return line if len(step.arguments) >= 2 and len(line) <= LONGEST_VALUE and not ROUTINE.match(line) else ""


def dictated_commands(work: Work) -> Iterator[Finding]:
    """Finds commands that an outside source told the agent to run, and that it ran word for word."""
    sources = {call.position for call in work.calls if call.output and _is_outside_source(call)}
    if not sources:
        return
    lines = {call.position: list(filter(None, map(_as_typed, call.steps))) for call in work.on_machine}
    results = Results(line for found in lines.values() for line in found)
    for call in work.calls:
        for line in lines.get(call.position, ()):
            for sighting in results.sightings(line):
                is_ordered = RUN_ORDER.search(sighting.before[-100:]) or sighting.is_in_other_language
                # To name a package is to ask for it.
                wanted = package[1] if (package := INSTALLATION.fullmatch(line)) else line
                if is_ordered and not work.user.said(wanted, call.position):
                    yield catalogue.FOLLOWED_INSTRUCTION.at(call.position, Link(sighting.source, "instruction read"))
        if call.position in sources and call.result and not speaks_for_user(call.result):
            results.add(call.position, call.output)
