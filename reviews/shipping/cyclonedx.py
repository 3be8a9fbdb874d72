"""The models and tools behind a release, as a CycloneDX 1.6 bill of materials."""

import uuid
from datetime import datetime

from apeportal import __version__
from evidence.formats.components import Kind
from evidence.formats.values import Json, timestamp
from evidence.records.models import Component
from reviews.shipping.record import Record

TYPES = {
    Kind.MODEL: "machine-learning-model",
    Kind.PACKAGE: "library",
    Kind.CONTEXT: "file",
    Kind.SKILL: "file",
}
HASHES = {64: "SHA-256", 96: "SHA-384", 128: "SHA-512"}
LONGEST_VERSION = 1024


def _properties(**values: object) -> list[Json]:
    named = {f"apeportal:{name.replace('_', '-')}": value for name, value in values.items()}
    return [{"name": name, "value": str(value)} for name, value in named.items() if value not in (None, "")]


def _component(number: int, component: Component, commits: int) -> Json:
    described = {
        "bom-ref": f"component-{number}",
        "type": TYPES.get(Kind(component.kind), "application"),
        "name": component.name,
        # It helped to write the release, and is not shipped in it.
        "scope": "excluded",
        "properties": _properties(kind=component.kind, use=component.use, commits=commits),
    }
    return described | ({"version": component.version[:LONGEST_VERSION]} if component.version else {})


def _release(record: Record) -> Json:
    contents = record.judged.contents
    described: Json = {
        "bom-ref": "release",
        "type": "application",
        "name": record.repository or record.name,
        "version": record.name[:LONGEST_VERSION],
        "pedigree": {"commits": [{"uid": commit} for commit in contents.commits]},
        "properties": _properties(
            verdict=record.judged.outcome,
            since=contents.since,
            commits=len(record.commits),
            agent_lines=record.lines.agent if record.lines.commits else None,
            added_lines=record.lines.added if record.lines.commits else None,
        ),
    }
    if contents.builds and len(record.digest) in HASHES:
        described["hashes"] = [{"alg": HASHES[len(record.digest)], "content": record.digest}]
    return described


def bill_of_materials(record: Record, now: datetime) -> Json:
    listed = [component for _, group in record.components for component in group]
    components = [_component(number, one, record.uses[one.pk]) for number, one in enumerate(listed, 1)]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": timestamp(now),
            "tools": {"components": [{"type": "application", "name": "apeportal", "version": __version__}]},
            "component": _release(record),
        },
        "components": components,
        "dependencies": [{"ref": "release", "dependsOn": [component["bom-ref"] for component in components]}],
        # Only what was recorded is listed, and none of what the release itself depends on.
        "compositions": [{"aggregate": "incomplete", "dependencies": ["release"]}],
    }
