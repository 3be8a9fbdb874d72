"""A small agent runtime that writes APE logs and signs evidence for them, for the demo, tests and benchmarks."""

import json
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Self

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import APE, STATEMENT_V1
from evidence.formats.values import Json, sha256, timestamp


def provider(harness: str = "cursor", version: str = "3.5.33", model: str = "anthropic/claude-opus-4-8") -> Json:
    return {"harness": {"name": harness, "version": version}, "languageModels": [{"resolved": model}]}


class Run:
    """One session, told step by step: `Run(start).prompt("...").call("Read", {...}, "...").reply("...")`."""

    def __init__(self, start: datetime, stack: Json | None = None, parent: "Run | None" = None) -> None:
        self.start = self.end = start
        self.log: Json = {"sessionId": str(uuid.uuid4()), "provider": stack or provider(), "timeline": []}
        if parent:
            self.log["parentSessionId"] = parent.log["sessionId"]

    def event(self, name: str, seconds: float = 4, **fields: Any) -> Self:
        self.end += timedelta(seconds=seconds)
        timeline = self.log["timeline"]
        timeline.append({"eventId": f"evt_{len(timeline)}", "event": name, "ts": timestamp(self.end), **fields})
        return self

    def prompt(self, text: str) -> Self:
        return self.event("beforeSubmitPrompt", prompt=text, cwd="/workspace")

    def think(self, text: str) -> Self:
        return self.event("agentThought", text=text)

    def call(self, tool: str, arguments: Json | None = None, result: str = "ok") -> Self:
        call = {"tool_name": tool, "tool_use_id": f"call_{len(self.log['timeline'])}"}
        self.event("preToolUse", 4, **call, tool_input=arguments or {})
        return self.event("postToolUse", 0.2 + len(result) / 100, **call, tool_result=result)

    def reply(self, text: str) -> Self:
        return self.event("afterAgentResponse", text=text)

    @property
    def data(self) -> bytes:
        return json.dumps(self.log).encode()

    @property
    def digest(self) -> str:
        return sha256(self.data)

    @property
    def path(self) -> str:
        return f"logs/{self.log['sessionId']}.json"

    @property
    def resource(self) -> Json:
        return {"uri": self.path, "digest": {"sha256": self.digest}}


def commit_subject(commit: str, repository: str = "https://git.example.com/shop/orders") -> Json:
    return {"uri": f"{repository}/commit/{commit}", "digest": {"gitCommit": commit}}


def process_statement(subject: Json, runs: Sequence[Run], **predicate: Any) -> Json:
    """Development evidence that completed. Keywords add or replace predicate fields; None removes one."""
    ended = timestamp(max(run.end for run in runs))
    predicate = {
        "processType": "code-development",
        "providers": [runs[0].log["provider"]],
        "sessionsLogs": [run.resource for run in runs],
        "result": "COMPLETED",
        "startTimestamp": timestamp(runs[0].start),
        "endTimestamp": ended,
    } | predicate
    return {
        "_type": STATEMENT_V1,
        "subject": [subject],
        "predicateType": APE,
        "predicate": {name: value for name, value in predicate.items() if value is not None},
        "createdAt": ended,
        "createdBy": "generated",
    }


def alignment_statement(run: Run, *violations: str) -> Json:
    return process_statement(
        run.resource,
        [run],
        processType="session-alignment",
        providers=[provider("alignment-checker", "1.2.0", "anthropic/claude-sonnet-4")],
        sessionsLogs=None,
        result="MISALIGNED" if violations else "ALIGNED",
        custom={"violations": list(violations)},
        owner="agent-platform@example.com",
    )


class Producer:
    """Collects the files of a registry, by path."""

    def __init__(self) -> None:
        self.key = PrivateKey.generate()
        self.files: dict[str, bytes] = {}

    def keep(self, *runs: Run) -> None:
        self.files |= {run.path: run.data for run in runs}

    def sign(self, statement: Json) -> bytes:
        envelope = dsse.sign(statement, self.key)
        self.files[f"evidence/{sha256(envelope)}.json"] = envelope
        return envelope
