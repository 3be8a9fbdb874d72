"""Envelopes and log bodies are the record. Every other row here is an index of them."""

from evidence.records.models.columns import BY_OWNER, BY_REPOSITORY, ERASED, INDEXED_LENGTH, UNCHECKED
from evidence.records.models.logs import Caption, Leftover, Log, Session
from evidence.records.models.notes import Note
from evidence.records.models.origins import Copy, Origin
from evidence.records.models.placements import SessionPlacement, SubjectPlacement
from evidence.records.models.statements import Citation, Envelope, Statement, StatementSubject
from evidence.records.models.subjects import Component, Repository, Subject
from evidence.records.models.trust import JobSignIn, Purpose, TrustedKey, TrustedRoot
from evidence.records.models.workings import Working

__all__ = [
    "BY_OWNER",
    "BY_REPOSITORY",
    "ERASED",
    "INDEXED_LENGTH",
    "UNCHECKED",
    "Caption",
    "Citation",
    "Component",
    "Copy",
    "Envelope",
    "JobSignIn",
    "Leftover",
    "Log",
    "Note",
    "Origin",
    "Purpose",
    "Repository",
    "Session",
    "SessionPlacement",
    "Statement",
    "StatementSubject",
    "Subject",
    "SubjectPlacement",
    "TrustedKey",
    "TrustedRoot",
    "Working",
]
