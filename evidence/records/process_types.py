"""Checking a process type that someone typed."""

import difflib

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import NO_AGENT_SESSION, PROFILES, RUNTIME_EXECUTION, EvidenceKind, Profile
from evidence.records.models import Statement

# Alignment evidence is about a log, and is no process of a commit's.
STANDARD_TYPES = [name for name, profile in PROFILES.items() if profile != Profile.ALIGNMENT]
OWN_TYPES = [NO_AGENT_SESSION, RUNTIME_EXECUTION]
# How alike `difflib` must find a name and a known type for the name to count as misspelt.
MISSPELT = 0.88


def _mistake(name: str) -> str:
    """What is wrong with a process type's name, as the end of a sentence, or nothing."""
    known = STANDARD_TYPES + OWN_TYPES
    if name in known:
        return ""
    if name in PROFILES:
        return "is alignment evidence, which no commit has as a process."
    if of_profile := [known for known in STANDARD_TYPES if PROFILES[known] == name]:
        return f"is a profile. Type {' or '.join(of_profile)}."
    if near := difflib.get_close_matches(name, known, 1, MISSPELT):
        return f"is not known. Type {near[0]}."
    if not name or set(name) & set("*?,"):
        return "must be one whole name with no wildcard, such as code-development."
    return ""


def check_process_type(workspace: Workspace, typed: str) -> None:
    """Refuses a process type that is surely a mistake. Producers may invent types, so any in evidence is accepted."""
    name = typed.strip().lower()
    if mistake := _mistake(name):
        processes = Statement.objects.of(workspace).filter(kind=EvidenceKind.PROCESS)
        if not (name and processes.filter(process_type__iexact=name).exists()):
            raise Invalid(f"The process type {name[:100]!r} {mistake}")
