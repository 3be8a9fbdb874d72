"""The sessions of pi, and of the harnesses built on it, such as OpenClaw: a header, then a tree of entries."""

from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, content_of, rows_of, status_after
from evidence.formats.logs.messages import events_of, is_message, tokens_in
from evidence.formats.values import Json, mapping, moment, text

HARNESS = "pi"
OPENCLAW = "openclaw"
CONTEXT = ("compaction", "compactionSummary", "branch_summary", "branchSummary", "custom_message", "hookMessage")
BOOKKEEPING = ("session", "model_change", "thinking_level_change", "custom", "label", "session_info", "session_init")
SHELLS = ("bash", "exec")


def recognises(records: list[Record]) -> bool:
    return any(row.get("type") == "session" and {"id", "timestamp"} <= row.keys() for row in rows_of(records))


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog(HARNESS)
        self.header: Json = {}
        self.is_openclaws = False

    def note_header(self, row: Json) -> None:
        session = self.session
        self.header = row
        session.session_id = text(row.get("id"))
        session.cwd = text(row.get("cwd"))
        # The parent is named by its file: TIME_ID.jsonl.
        parent = text(row.get("parentSession") or row.get("branchedFrom")).replace("\\", "/").rpartition("/")[2]
        session.parent_id = parent.removesuffix(".jsonl").rpartition("_")[2]
        self.is_openclaws = OPENCLAW in session.cwd

    def add_message(self, message: Json, like: Event) -> None:
        session = self.session
        session.saw_model(message.get("model"))
        session.tokens += 0 if like.inherited else tokens_in(message.get("usage"))
        for event in events_of(message, like):
            if event.kind == EventKind.RESULT and event.tool in SHELLS:
                stated = mapping(message.get("details")).get("exitCode")
                event.exited(status_after(event.text) if stated is None and event.is_error else stated)
            session.take(event)
        if error := text(message.get("errorMessage")):
            session.add(Event(EventKind.NOTICE, error, like.at, "error", is_error=True))

    def add_typed_command(self, message: Json, like: Event) -> None:
        """The person ran it, with `!`."""
        arguments = {"command": message.get("command")}
        self.session.add_call(Event(EventKind.CALL, "", like.at, like.label, "bash", data=arguments))
        result = Event(EventKind.RESULT, text(message.get("output")), like.at, like.label, "bash")
        result.exited(message.get("exitCode"))
        self.session.add_result(result)

    def add_row(self, row: Json) -> None:
        session = self.session
        message = mapping(row.get("message"))
        label = text(message.get("role") or row.get("type"))
        at = moment(row.get("timestamp"))
        if label == "session" and not self.header:
            self.note_header(row)
        began = moment(self.header.get("timestamp"))
        like = Event(EventKind.NOTICE, "", at, label, inherited=bool(session.parent_id and at and began and at < began))
        if is_message(message):
            self.add_message(message, like)
        elif label == "bashExecution":
            self.add_typed_command(message, like)
        elif label in CONTEXT or (message and label == "custom"):
            words, images = content_of((message or row).get("summary") or (message or row).get("content"))
            session.add(Event(EventKind.CONTEXT, words, at, label, images=images))
        else:
            self.is_openclaws = self.is_openclaws or text(row.get("customType")).startswith(OPENCLAW)
            session.saw_model(row.get("modelId") or row.get("model"))
            session.add_other(row, label, at, known=label in BOOKKEEPING)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    for name in [OPENCLAW] if reader.is_openclaws else [HARNESS, OPENCLAW]:  # no row names its harness
        session.name_harness(name)
        session.doubt_harness(name)
    return session
