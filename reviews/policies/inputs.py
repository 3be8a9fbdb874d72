"""The one input that rules see. Deleting a log changes nothing in it."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from apeportal.core.text import storable
from evidence.formats.addresses import spellings
from evidence.formats.components import Component, key_of
from evidence.formats.statements import NO_AGENT_SESSION, Claims, Profile
from evidence.formats.values import Json, text, timestamp
from reviews.policies.case import Attested, Case, CitedLog
from reviews.policies.signed_decisions import SignedDecision

DEEPEST = 24
NAMING_FIELDS = ("name", "key", "version")


def one_person(names: set[str], logins: Mapping[str, str]) -> set[str]:
    """These spellings, with a mark for the member whom they name. Two such sets overlap if they are one person's."""
    return names | {f"member {logins[known]}" for known in names & logins.keys()}


@dataclass
class Directory:
    """What a case only refers to: components by id, and members' logins by each name that they go by."""

    components: dict[int, Component] = field(default_factory=dict)
    logins: dict[str, str] = field(default_factory=dict)
    # The components whose names an erasure has blanked, each with the keys of its clearances.
    erased: dict[int, set[str]] = field(default_factory=dict)

    def independent_reviewers(self, claims: Claims) -> list[str]:
        owner = one_person(spellings(claims.owner), self.logins)
        return [name for name in claims.reviewers if owner.isdisjoint(one_person(spellings(name), self.logins))]


def _plain(value: Any, depth: int = 0) -> Any:
    """The value as CEL can take it: with no lone surrogate, and not nested so deeply that CEL overflows its stack."""
    if isinstance(value, str):
        return storable(str(value))
    if isinstance(value, dict) and depth < DEEPEST:
        return {storable(name): _plain(entry, depth + 1) for name, entry in value.items()}
    if isinstance(value, list | tuple) and depth < DEEPEST:
        return [_plain(entry, depth + 1) for entry in value]
    return value if isinstance(value, int | float) else None


def _statement(statement: Attested, with_predicate: bool) -> Json:
    return {
        "digest": statement.digest,
        "result": statement.claims.result,
        "signers": sorted(statement.signers),
        "logs": sorted(statement.logs),
        "predicate": statement.claims.predicate if with_predicate else {},
    }


def _process(claims: Claims, directory: Directory) -> Json:
    return {
        "type": claims.process_type.lower(),
        "profile": claims.profile,
        "owner": claims.owner,
        "reviewers": claims.reviewers,
        "independent_reviewers": directory.independent_reviewers(claims),
        "requirements": [entry["issue"] for entry in claims.requirements if entry["issue"].strip()],
        "change_class": claims.change_class,
        "pull_request": text(claims.custom.get("pullRequest")),
        "context": [{"uri": entry.uri, "sha256": entry.sha256} for entry in claims.context],
        "started_at": claims.started_at and timestamp(claims.started_at),
        "ended_at": claims.ended_at and timestamp(claims.ended_at),
    }


def _without_session(process: Attested) -> Iterator[Attested]:
    """For each owner of a commit in its range that has no session, the statement which that commit would have alone."""
    for owner in sorted(set(process.claims.commits_without_session.values())):
        alone = replace(process.claims, process_type=NO_AGENT_SESSION, profile=Profile.UNKNOWN, owner=owner, context=[])
        yield replace(process, claims=alone, logs=[])


def _log(log: CitedLog, alignments: Sequence[Attested]) -> Json:
    results = {alignment.claims.result or "UNKNOWN" for alignment in alignments if log.digest in alignment.logs}
    return log.summary | {
        "digest": log.digest,
        "held": log.was_stored,
        "unreadable_records": log.unreadable_records,
        "alignment": min(results - {"ALIGNED"} or results, default=""),
    }


@functools.lru_cache(10_000)
def _described(component: Component) -> Json:
    """A component as rules see it. Cached, since most subjects use the same few."""
    return _plain(component._asdict() | {"key": component.key or key_of(component.kind, component.name)})


def _components(
    processes: Sequence[Attested], logs: Sequence[CitedLog], directory: Directory, nameless: Collection[int]
) -> Iterator[Json]:
    """What each log shows, and then what the statements declare."""
    stated = {process.digest: list(map(_described, process.claims.components)) for process in processes}
    for log in logs:
        declared: set[tuple[str, str]] = set()
        for process in processes:
            if log.digest in process.logs:
                declared.update((entry["kind"], entry["key"]) for entry in stated[process.digest])
        for number, event in zip(log.components, log.component_events, strict=True):
            entry = _described(directory.components[number])
            entry = entry | {"declared": (entry["kind"], entry["key"]) in declared, "log": log.digest, "event": event}
            if number in nameless:
                entry = {name: entry[name] for name in entry.keys() - NAMING_FIELDS}
            yield entry
    for component in dict.fromkeys(c for process in processes for c in process.claims.components):
        yield _described(component) | {"declared": True, "log": "", "event": None}


def rule_input(
    case: Case,
    directory: Directory,
    approvals: Sequence[SignedDecision] = (),
    process_types: Sequence[str] = (),
    *,
    nameless: Collection[int] = (),
    predicates: bool = True,
) -> Json:
    """The variables of a rule's expression. With `process_types`: only such processes, their logs and components.

    The `nameless` components lack the fields that name them. Predicates are slow to hand to CEL, and can be left out.
    """
    processes = [p for p in case.processes if not process_types or p.claims.process_type.lower() in process_types]
    processes.sort(key=lambda process: process.digest)
    logs = [log for log in case.logs if not process_types or any(log.digest in p.logs for p in processes)]
    logs.sort(key=lambda log: log.digest)
    alignments = sorted(case.alignments, key=lambda alignment: alignment.digest)
    listed = [*processes, *(alone for process in processes for alone in _without_session(process))]
    seen = {
        "subject": case.subject,
        "repository": case.repository,
        "processes": [_statement(each, predicates) | _process(each.claims, directory) for each in listed],
        "alignments": [_statement(each, predicates) | {"violations": each.claims.violations} for each in alignments],
        "logs": [_log(log, alignments) for log in logs],
        "sign_offs": [{"digest": s.digest, "passkey": s.with_passkey} | s.reviewer for s in approvals],
        "facts": msgspec.to_builtins(case.facts),
    }
    return _plain(seen) | {"components": list(_components(processes, logs, directory, nameless))}
