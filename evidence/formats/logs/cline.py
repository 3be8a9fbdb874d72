"""The task histories of Cline and its fork Roo Code: lists of messages, in which older releases write calls as tags."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from evidence.formats.json_records import Record
from evidence.formats.logs import chats
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, unquoted
from evidence.formats.values import Json, items, mapping, mappings, text

HARNESS = "cline"
FORK = "roo-code"
TOOLS = (
    "access_mcp_resource", "act_mode_respond", "apply_diff", "apply_patch", "ask_followup_question",
    "attempt_completion", "browser_action", "codebase_search", "condense", "execute_command", "fetch_instructions",
    "insert_content", "list_code_definition_names", "list_files", "load_mcp_documentation", "new_rule", "new_task",
    "plan_mode_respond", "read_file", "replace_in_file", "run_slash_command", "search_and_replace", "search_files",
    "summarize_task", "switch_mode", "update_todo_list", "use_mcp_tool", "use_skill", "web_fetch", "web_search",
    "write_to_file",
)  # fmt: skip
# The agent speaks to the person through these, in this argument.
ANSWERS = {"attempt_completion": "result", "plan_mode_respond": "response", "act_mode_respond": "response"}
TOOL_TAG = re.compile(f"<(thinking|{'|'.join(TOOLS)})>")
TAG = re.compile(r"<(\w{1,50})>")
# The shape of a call to a tool that is not listed above.
OTHER_CALL = re.compile(r"^<[a-z]{1,30}_\w{1,50}>\n<\w{1,50}>", re.MULTILINE)
RESULT = re.compile(r"\[[a-z_]++.*?\] Result:\n?", re.DOTALL)
# Above a command's output: Cline's two wordings, and Roo Code's, which may have a line of advice before the status.
EXIT_STATUS = re.compile(
    r"Command (?:failed with exit code |executed successfully \(exit code "
    r"|executed in terminal [^\n]{0,1000}?[ \n]Exit code: )(-?\d{1,10})"
)
PATH_TAG = re.compile("<(path)>")
MODEL_TAG = re.compile("<(model)>")
TYPED = re.compile(r"<(task|feedback|answer|user_message|user_input)\b[^<>]{0,200}>")
ENVIRONMENT = "<environment_details>"


def _messages(records: list[Record]) -> Iterator[Json]:
    return (message for row in rows_of(records) for message in mappings(chats.listed_in(row)) or [row])


def _texts(records: list[Record]) -> Iterator[str]:
    for message in _messages(records):
        if message.get("role") == "user":
            yield from (text(mapping(part).get("text", part)) for part in items(message.get("content")))


def recognises(records: list[Record]) -> bool:
    document = next(rows_of(records), {})
    return {"agent", "sessionId", "messages", "version"} <= document.keys() or any(
        words.startswith(("<task>\n", ENVIRONMENT)) for words in _texts(records)
    )


def _split(words: str, tags: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Each tag's name and content, and the text between them under no name. An unclosed tag runs to the end."""
    start = 0
    while found := tags.search(words, start):
        closing = f"</{found[1]}>"
        end = words.find(closing, found.end())
        end = len(words) if end < 0 else end
        yield "", words[start : found.start()]
        yield found[1], words[found.end() : end]
        start = end + len(closing)
    yield "", words[start:]


def _arguments(written: str) -> Json:
    arguments: Json = {name: value.strip("\n") for name, value in _split(written, TAG) if name}
    if paths := [path for name, path in _split(arguments.get("args", ""), PATH_TAG) if name]:
        arguments |= {"path": paths[0], "paths": paths[1:]}  # Roo Code reads several files at once
    return arguments


class Reader(chats.Reader):
    def __init__(self) -> None:
        super().__init__(HARNESS)
        self.last_tool = ""
        # A result's heading and its text may be two blocks.
        self.unfinished: Event | None = None

    def add_call(self, call: Event) -> None:
        arguments = mapping(call.data)
        self.last_tool = call.tool
        if call.tool in ANSWERS and not arguments.get("command"):
            self.last_tool = ""
            self.session.add(replace(call, kind=EventKind.REPLY, text=text(arguments.get(ANSWERS[call.tool])), tool=""))
            return
        if call.tool == "use_mcp_tool":
            self.last_tool = call.tool = (
                f"mcp__{text(arguments.get('server_name'))}__{text(arguments.get('tool_name'))}"
            )
            call.data = unquoted(arguments.get("arguments"))
        self.session.add_call(call, text(arguments.get("server_name")) if call.data is arguments else "")

    def add_reply(self, event: Event) -> None:
        for name, words in _split(event.text, TOOL_TAG):
            if name == "thinking":
                self.session.add(replace(event, kind=EventKind.THOUGHT, text=words.strip()))
            elif name:
                self.add_call(replace(event, kind=EventKind.CALL, text="", tool=name, data=_arguments(words)))
            elif OTHER_CALL.search(words):
                self.session.add_gap(words, "call", event.at)
            elif words.strip():
                self.session.add(replace(event, text=words.strip()))

    def add_result(self, result: Event) -> None:
        if heading := RESULT.match(result.text):  # the result of a native call may have one too
            result.text = result.text[heading.end() :]
        if status := EXIT_STATUS.match(result.text):
            result.exited(int(status[1]))
        result.is_error = result.is_error or result.text.startswith(("The tool execution failed", "The user denied"))
        self.session.add_result(result)

    def add_prompt(self, event: Event) -> None:
        """The harness writes as the user too. What the person typed is in tags."""
        result, self.unfinished = self.unfinished, None
        if heading := RESULT.match(event.text):
            result = replace(event, kind=EventKind.RESULT, tool=self.last_tool)
            event.text = event.text[heading.end() :]
            if not event.text:
                self.unfinished = result
                return
        if result and result.tool and self.session.waiting.get(result.tool):
            self.add_result(replace(result, text=event.text, images=event.images))
        elif event.text.startswith(ENVIRONMENT) or not TYPED.search(event.text):
            is_harnesses = result or event.text.startswith(("<", "[", "# "))
            self.session.add(replace(event, kind=EventKind.CONTEXT) if is_harnesses else event)
        else:
            for name, words in _split(event.text, TYPED):
                if words.strip():
                    self.session.add(replace(event, kind=event.kind if name else EventKind.CONTEXT, text=words.strip()))

    def add_event(self, event: Event) -> None:
        add = {
            EventKind.REPLY: self.add_reply,
            EventKind.CALL: self.add_call,
            EventKind.RESULT: self.add_result,
            EventKind.PROMPT: self.add_prompt,
        }
        add.get(event.kind, self.session.add)(event)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    details = [words for words in _texts(records) if words.startswith(ENVIRONMENT)]
    is_fork = any("<slug>" in words for words in details)
    session.saw_model(*(name for words in details for tag, name in _split(words, MODEL_TAG) if tag))
    for name in [FORK] if is_fork else [HARNESS] if details or session.session_id else [HARNESS, FORK]:
        session.name_harness(name)
        session.doubt_harness(name)
    return session
