"""The API's answer about a commit's lines. A change has many ranges, so the serializers only describe it."""

import msgspec
from rest_framework import serializers

from evidence.attribution.selectors import Authorship
from evidence.formats.changes import CUT_NOTES
from evidence.formats.values import Json
from evidence.records.serializers import SubjectLogSerializer


class _SpanSerializer(serializers.Serializer):
    start = serializers.IntegerField(help_text="Counted from 1, in the commit's version of the file.")
    end = serializers.IntegerField(help_text="Included.")


class LineRangeSerializer(_SpanSerializer):
    origin = serializers.CharField(help_text="`agent` or `unknown`.")
    log = serializers.CharField(allow_null=True)
    event = serializers.IntegerField(allow_null=True)


class LineClaimSerializer(_SpanSerializer):
    by = serializers.CharField(help_text="`agent` or `person`.")
    tool = serializers.CharField(required=False)
    model = serializers.CharField(required=False)


class FileLinesSerializer(serializers.Serializer):
    path = serializers.CharField()
    ranges = LineRangeSerializer(many=True)
    claims = LineClaimSerializer(many=True, help_text="What a git-ai note says. It changes no `origin`.")


class LinesSerializer(serializers.Serializer):
    change = SubjectLogSerializer(allow_null=True)
    base = serializers.CharField(allow_null=True, help_text="The first parent, or the base of an attested range.")
    files = FileLinesSerializer(many=True)
    gaps = serializers.ListField(child=serializers.CharField(), help_text="What could not be looked at.")


def _gaps(found: Authorship) -> list[str]:
    gaps = [found.refusal if found.cited else "No evidence about this commit cites its change."]
    gaps += [f"Log {log.digest} was not used. {why}" for log, why in found.unread.items()]
    if change := found.change:
        gaps += [CUT_NOTES[change.cut]] if change.cut else []
        gaps += [f"{file.path}: {CUT_NOTES[file.cut]}" for file in change.files if file.cut]
    return list(filter(None, gaps))


def lines_answer(found: Authorship) -> Json:
    files = [
        {
            "path": file.path,
            "ranges": [
                {
                    "start": start,
                    "end": end,
                    "origin": "agent" if origin else "unknown",
                    "log": found.logs[origin.log].digest if origin else None,
                    "event": origin.event if origin else None,
                }
                for start, end, origin in ranges
            ],
            "claims": msgspec.to_builtins(file.claims),
        }
        for file, ranges in found.files
        if ranges
    ]
    return {
        "change": SubjectLogSerializer(found.cited.log).data if found.cited else None,
        "base": (found.change.base or None) if found.change else None,
        "files": files,
        "gaps": _gaps(found),
    }
