"""Records that mention a person and cannot be erased. They are read out to be searched: a term goes in no query."""

import base64
import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.db import models
from django.db.models.functions import Cast
from django.utils.text import capfirst

from apeportal.workspaces.models import Workspace, WorkspaceModel
from evidence.formats.values import Json
from evidence.records.models import Copy, Envelope, Log, Origin, Statement
from evidence.retention.mentions import MentionFinder
from evidence.retention.models import Erasure

MOST_LISTED = 200
# Erasure deals with these itself, or they are mere indexes of signed statements.
OWN_APPS = ("records", "retention")
TEXT_FIELDS = (models.TextField, models.JSONField)
# A statement can carry a context artifact in base64.
INLINE_ARTIFACT = re.compile(rb'"(?:data|content)"\s*:\s*"([\w+/=\\-]+)"')


def _count(finder: MentionFinder, rows: models.QuerySet[Any, Any]) -> int:
    return sum(bool(finder.counts(" | ".join(filter(None, row)).encode())) for row in rows.iterator(200))


def _with_inline_artifacts(payload: bytes) -> Iterator[bytes]:
    yield payload
    for encoded in INLINE_ARTIFACT.findall(payload):
        with contextlib.suppress(ValueError):  # plain text, which was searched with the rest
            yield base64.b64decode(json.loads(b'"%b=="' % encoded), altchars=b"-_")


def signed_statements(workspace: Workspace, terms: Sequence[str]) -> Json:
    finder, payloads = MentionFinder(terms), Statement.objects.of(workspace).values_list("pk", "payload").iterator(100)
    found = (pk for pk, payload in payloads if any(map(finder.counts, _with_inline_artifacts(bytes(payload)))))
    first = list(itertools.islice(found, MOST_LISTED))
    envelopes = Envelope.objects.filter(statement__in=first).distinct("statement")
    return {
        "statements": len(first) + sum(1 for _ in found),
        "envelopes": list(envelopes.values_list("digest", flat=True)),
    }


def labels(erasure: Erasure) -> int:
    """What the portal was told about files outside the request, such as a path in someone's home folder."""
    workspace, finder, items = erasure.workspace, MentionFinder(erasure.mentions), erasure.items.all()
    strays = [digest for listed in items.exclude(strays=[]).values_list("strays", flat=True) for digest in listed]
    logs = Log.objects.of(workspace).filter(state=Log.State.PRESENT).filter(erasure.lacks())
    copies = Copy.objects.of(workspace).filter(erasure.lacks("log__digest", "digest")).exclude(digest__in=strays)
    texts = (
        logs.values_list("owner", "repository"),
        copies.values_list("path"),
        Origin.objects.of(workspace).values_list("url"),
    )
    return sum(_count(finder, rows) for rows in texts)


def other_records(workspace: Workspace, terms: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Comments, sign-offs, the trail and so on: every kind of row with free text, and how many mention the person."""
    finder = MentionFinder(terms)
    for model in apps.get_models():
        if issubclass(model, WorkspaceModel) and model._meta.app_label not in OWN_APPS:
            fields = [field for field in model._meta.concrete_fields if isinstance(field, TEXT_FIELDS)]
            names = [field.name for field in fields if not field.choices and field.name not in ("blob", "external_id")]
            if names:
                rows = model.objects.of(workspace).values_list(*(Cast(name, models.TextField()) for name in names))
                yield f"{capfirst(model._meta.verbose_name)} records", _count(finder, rows)
