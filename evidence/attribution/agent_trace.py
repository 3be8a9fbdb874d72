"""Traced lines as an Agent Trace 0.1.0 record."""

import uuid
from collections import defaultdict

from django.conf import settings
from django.urls import reverse

from apeportal import __version__
from apeportal.errors import NotFound
from evidence.attribution.remains import Origin
from evidence.attribution.selectors import Authorship
from evidence.attribution.tracing import Range
from evidence.formats.values import Json, timestamp

MEDIA_TYPE = "application/vnd.agent-trace.record+json"
# The format names a model as PROVIDER/MODEL, and most logs give only the second half.
PROVIDERS = {"claude": "anthropic", "gpt": "openai", "o3": "openai", "o4": "openai", "gemini": "google"}
LONGEST_MODEL = 250


def _contributor(models: list[str]) -> Json:
    """A log that used several models does not say which wrote what."""
    if len(models) != 1 or len(model := models[0]) > LONGEST_MODEL - 20:
        return {"type": "ai"}
    provider = PROVIDERS.get(model.partition("-")[0]) if "/" not in model else None
    return {"type": "ai", "model_id": f"{provider}/{model}" if provider else model}


def _conversations(found: Authorship, ranges: list[Range]) -> list[Json]:
    by_origin: dict[Origin | None, list[Json]] = defaultdict(list)
    for start, end, origin in ranges:
        by_origin[origin].append({"start_line": start, "end_line": end})
    conversations = []
    for origin, lines in by_origin.items():
        conversation: Json = {"contributor": {"type": "unknown"}, "ranges": lines}
        if origin:
            page = reverse("session", args=[found.logs[origin.log].digest])
            conversation["url"] = f"{settings.PUBLIC_URL}{page}?event={origin.event}"
            conversation["contributor"] = _contributor(found.activities[origin.log].models)
        conversations.append(conversation)
    return conversations


def agent_trace(found: Authorship) -> Json:
    """One conversation for each event. The same change and logs give the same record."""
    if not found.change or not found.cited:
        raise NotFound(found.refusal or "No evidence about this commit cites its change.")
    digests = [log.digest for log in (found.cited.log, *found.logs)]
    return {
        "version": "0.1.0",
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, " ".join(digests))),
        "timestamp": timestamp(found.cited.statement.received_at),
        "vcs": {"type": "git", "revision": found.change.commit},
        "tool": {"name": "apeportal", "version": __version__},
        "files": [
            {"path": file.path, "conversations": _conversations(found, ranges)}
            for file, ranges in found.files
            if ranges
        ],
    }
