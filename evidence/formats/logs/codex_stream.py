"""The output of `codex exec --json`. It has no prompt, model, version or times, and no patch's text."""

from evidence.formats.json_records import Record
from evidence.formats.logs.codex import HARNESS
from evidence.formats.logs.events import Event, EventKind, ParsedLog, output_of, rows_of
from evidence.formats.values import Json, count, items, mapping, mappings, text

SPEECH = {"agent_message": EventKind.REPLY, "assistant_message": EventKind.REPLY, "plan": EventKind.REPLY}
SPEECH["reasoning"] = EventKind.THOUGHT
# With the tool's usual name, where the item gives none.
OPERATIONS = {
    "command_execution": "exec_command",
    "file_change": "apply_patch",
    "web_search": "web_search",
    "mcp_tool_call": "",
    "collab_tool_call": "",
}
ARGUMENTS = ("command", "query", "action", "prompt")
BOOKKEEPING = (
    "thread.started", "turn.started", "turn.completed", "turn.failed", "error", "todo_list", "item.plan.delta",
    "request_user_input", *SPEECH,
)  # fmt: skip


def recognises(records: list[Record]) -> bool:
    return any(
        (row.get("type") == "thread.started" and "thread_id" in row)
        or (row.get("type") == "item.completed" and "id" in mapping(row.get("item")))
        for row in rows_of(records)
    )


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog(f"{HARNESS}-stream")
        self.thread = ""
        # By thread. A turn reports the thread's total so far.
        self.tokens: dict[str, int] = {}
        self.started: set[str] = set()

    def add_operation(self, item: Json, label: str, *, has_ended: bool) -> None:
        session = self.session
        call_id = text(item.get("id"))
        if call_id not in self.started:
            self.started.add(call_id)
            session.calls.pop(call_id, None)  # each run counts its items from 0
            arguments = item.get("arguments") or {key: item[key] for key in ARGUMENTS if item.get(key)}
            if changes := mappings(item.get("changes")):
                arguments = {"changes": {text(change.get("path")): {"type": change.get("kind")} for change in changes}}
            name = text(item.get("tool"))
            call = Event(EventKind.CALL, "", None, label, name or OPERATIONS[label] or label, call_id, arguments)
            session.add_call(call, text(item.get("server")))
        for agent in items(item.get("receiver_thread_ids")):
            session.spawned(text(agent), call_id)
        if has_ended:
            self.started.discard(call_id)
            result = Event(EventKind.RESULT, label=label, call_id=call_id)
            answer = item.get("aggregated_output") or item.get("result") or mapping(item.get("error")).get("message")
            result.text, result.images = output_of(answer or item.get("agents_states") or "")
            result.is_error = item.get("status") in ("failed", "declined")
            result.exited(item.get("exit_code"))
            session.add_result(result)

    def add_row(self, row: Json) -> None:
        session = self.session
        item = mapping(row.get("item"))
        label = text(item.get("type") or item.get("item_type") or row.get("type"))
        has_ended = row.get("type") == "item.completed"
        if label in OPERATIONS:
            self.add_operation(item, label, has_ended=has_ended)
            return
        if label in SPEECH and has_ended:
            session.add(Event(SPEECH[label], text(item.get("text")), label=label))
            return
        if label == "thread.started":
            self.thread = text(row.get("thread_id"))
            self.started.clear()
            session.session_id = session.session_id or self.thread
        usage = mapping(row.get("usage"))
        total = count(usage.get("input_tokens")) + count(usage.get("output_tokens"))
        self.tokens[self.thread] = max(self.tokens.get(self.thread, 0), total)
        event = session.add_other(row, label, None, known=label in BOOKKEEPING)
        event.text = text((item or mapping(row.get("error")) or row).get("message"))
        event.is_error = row.get("type") in ("error", "turn.failed")


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    reader.session.read(records, reader.add_row)
    reader.session.tokens = sum(reader.tokens.values())
    if reader.session.spawns:
        reader.session.unknown_records += len(reader.session.spawns)
        reader.session.remarks.append("What subagents did is not in this output. Their own rollouts have it.")
    reader.session.name_harness(HARNESS)
    return reader.session
