"""Each tool call of a trace, once.

It may be told by the request that asks for it, by the spans of several instrumentations, and by the next request.
"""

from collections import OrderedDict, defaultdict, deque

from evidence.formats.components import Component, Kind
from evidence.formats.logs import otlp_dialects as dialects
from evidence.formats.logs.events import UNNAMED_SERVER, Event, EventKind, ParsedLog, output_of, status_after, unquoted
from evidence.formats.logs.gemini import SHELL
from evidence.formats.logs.otlp_export import Span
from evidence.formats.values import text

# LangChain lists the tools on offer as if they were results.
OFFERED_TOOL = '{\n  "type": "function"'
SUBAGENT_TOOLS = ("Agent", "Task", "spawn_agent")


class Calls:
    def __init__(self, session: ParsedLog) -> None:
        self.session = session
        # By tool, the calls that a model asked for and no span has yet run, and those that no request has answered.
        self.requested: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self.undelivered: dict[str, deque[str]] = defaultdict(deque)
        # By tool span, its call's id. By call, and by tool and arguments, the latest span that ran it.
        self.ids: dict[tuple[str, str], str] = {}
        self.ran: dict[str | tuple[str, str], Span] = {}
        self.last_spawning = ""

    def add_request(self, call: Event) -> None:
        call.call_id = call.call_id or f"#{len(self.session.events)}"
        if call.call_id not in self.session.calls:
            self.requested[call.tool][call.call_id] = None
            self.undelivered[call.tool].append(call.call_id)
            self.session.add_call(call)

    def add_answer(self, result: Event) -> None:
        """Adds a result that a request gave the model. Gemini CLI spells ids in two ways, and some have none."""
        session = self.session
        waiting = self.undelivered[result.tool]
        oldest = waiting.popleft() if waiting else ""
        spellings = (result.call_id, f"{result.tool}__{result.call_id}", oldest)
        result.call_id = next((one for one in spellings if one in session.calls), result.call_id)
        if result.call_id in self.ran:
            self._complete(result.call_id, result.text)
        elif result.call_id or result.tool or not result.text.startswith(OFFERED_TOOL):
            result.tool = "" if result.call_id in session.calls else result.tool
            session.add_result(result)
            session.unknown_records += not result.tool  # of a call that the log does not show

    def _complete(self, call_id: str, output: str) -> None:
        call = self.session.events[self.session.calls[call_id]]
        if call.pair is not None and not (result := self.session.events[call.pair]).text:
            result.text = output
            if call.tool == SHELL:
                result.exited(status_after(output))

    def _told_before(self, span: Span, call: Event, inside: Span | None) -> str:
        """The id of the call, if another instrumentation's span has told it."""
        session = self.session
        if inside and (outer := self.ids.get(inside.id)):
            names = sorted((call.tool, session.events[session.calls[outer]].tool), key=len)
            if names[1].endswith(names[0]):
                return outer
        if call.call_id in self.ran and session.events[session.calls[call.call_id]].tool == call.tool:
            earlier = self.ran[call.call_id]
            if earlier.is_record or span.is_record or span.begins_during(earlier):
                return call.call_id
        twin = self.ran.get((call.tool, repr(call.data)))
        return self.ids[twin.id] if twin and twin.scope != span.scope and span.begins_during(twin) else ""

    def add_span(self, span: Span, agent: str, inside: Span | None) -> None:
        session = self.session
        name = text(span.get("gen_ai.tool.name", "tool.name", "tool_name")) or dialects.TOOL_PREFIX.sub("", span.name)
        call_id = text(span.get("gen_ai.tool.call.id", "tool.id", "tool_use_id"))
        arguments = unquoted(span.get("gen_ai.tool.call.arguments", "input.value", "tool_input"))
        call = Event(EventKind.CALL, "", span.start, span.name, name, call_id, arguments, agent=agent)
        errors = (attributes["exception.message"] for _, attributes in span.events if "exception.message" in attributes)
        answer = span.get("gen_ai.tool.call.result", "output.value")
        answer = next(errors, span.get("error.type")) if answer is None else answer
        output = answer if isinstance(answer, str) else output_of(answer)[0]
        server = text(span.get(dialects.SERVER, "mcp_server_name"))
        servers_tool = text(span.get(dialects.SERVERS_TOOL))
        if span.get("mcp.method.name") and not server:
            session.saw(UNNAMED_SERVER)
        if server:  # the request that asked for it did not say so
            session.components.pop(Component(Kind.TOOL, name), None)
        if told := self._told_before(span, call, inside):
            self.ids[span.id] = told
            session.saw_tool(name, server=server, tool=servers_tool)
            self._complete(told, output)
            session.add_other(session.source, span.name, span.start, known=True, agent=agent)
            return
        requested = self.requested[name]
        if call_id in requested:
            del requested[call_id]
        elif requested and (not call_id or next(iter(requested)).startswith("#")):
            call_id, _ = requested.popitem(last=False)
        call.call_id = self.ids[span.id] = call_id = call_id or f"#{len(session.events)}"
        if arguments is None and call_id not in session.calls:  # the exporter was told to leave them out
            session.unknown_records += 1
        session.add_call(call, server, servers_tool)
        result = Event(EventKind.RESULT, output, span.end, span.name, name, call_id, is_error=span.failed, agent=agent)
        result.seconds = (span.end - span.start).total_seconds() if span.start and span.end else None
        result.exited(span.get(dialects.EXIT_STATUS))
        session.add_result(result)
        session.spawned(span.starts, call_id)
        self.ran[call_id] = self.ran[name, repr(arguments)] = span
        if name in SUBAGENT_TOOLS:
            self.last_spawning = call_id
