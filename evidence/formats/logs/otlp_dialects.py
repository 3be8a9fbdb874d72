"""What each harness and framework calls things in its telemetry, put into the words of the GenAI conventions."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from evidence.formats.components import Component, Kind, Use, mcp_parts
from evidence.formats.logs import loaded
from evidence.formats.logs.codex_scripts import is_script
from evidence.formats.logs.events import UNNAMED_SERVER, number, status_before, unquoted
from evidence.formats.logs.messages import messages_in, tokens_in
from evidence.formats.logs.otlp_export import Span
from evidence.formats.values import EARLIEST, Json, count, items, mapping, mappings, text

OPERATION = "gen_ai.operation.name"
INPUT = "gen_ai.input.messages"
OUTPUT = "gen_ai.output.messages"
# These have no name in the conventions.
TOKENS = "tokens.total"
PROMPT = "user_prompt"
SERVER = "mcp.server.name"
SERVERS_TOOL = "mcp.tool.name"
EXIT_STATUS = "process.exit.code"
PARENT = "session.parent"
CLAUDE_RUN = "claude_code.tool.execution"
CLAUDE_ARGUMENTS = {"bash_command": "command", "full_command": "command"} | {
    name: name for name in ("file_path", "content", "skill_name", "subagent_type")
}
CODEX_SERVICES = ("codex_cli_rs", "codex_exec", "codex-app-server")
CLAUDE_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
# Per framework, its attributes for a span's kind, name, input and output.
FRAMEWORKS = (
    ("langfuse.observation.type", "", "langfuse.observation.input", "langfuse.observation.output"),
    ("traceloop.span.kind", "traceloop.entity.name", "traceloop.entity.input", "traceloop.entity.output"),
    ("mlflow.spanType", "", "mlflow.spanInputs", "mlflow.spanOutputs"),
)
# Their kinds of span, apart from tools: requests to a model, and steps that only hold or prepare others.
REQUESTS = ("generation", "llm", "chat_model")
STEPS = (
    "agent", "chain", "embedding", "evaluator", "event", "guardrail", "memory", "parser", "reranker", "retriever",
    "span", "task", "workflow",
)  # fmt: skip
TOOL_PREFIX = re.compile(r"^(?:execute_tool|running tool:|tools/call) ")


def _tool(span: Span, name: Any, call_id: Any, arguments: Any, output: Any) -> Json:
    """A record is written when the call ends, and a timeline has it where it began."""
    if span.is_record and span.end:
        span.start = max(span.end - timedelta(seconds=min(number(span.get("duration_ms"), 1000) or 0, 1e6)), EARLIEST)
    facts = {"name": name, "call.id": call_id, "call.arguments": arguments, "call.result": output}
    return {OPERATION: "execute_tool"} | {f"gen_ai.tool.{key}": value for key, value in facts.items()}


def _said(role: str, content: Any) -> list[Json]:
    return [{"role": role, "content": content}] if content else []


def _connected(span: Span, names: Any) -> None:
    listed = names.split(",") if isinstance(names, str) else items(names)
    span.components += [Component(Kind.MCP_SERVER, text(name).strip(), use=Use.CONNECTED) for name in listed]


class Dialects:
    """Give it every span of a log, in the order of their times."""

    def __init__(self, spans: list[Span]) -> None:
        # A harness that exports both says most things twice, and its records say more.
        self.recorded = {span.name for span in spans if span.is_record}
        self.runs_scripts = any(text(span.get("call_id")).startswith("exec-") for span in spans)
        self.subagents: set[str] = set()
        # An application's name can begin with "codex" too.
        named = {span.resource.get("service.name", "") for span in spans if span.name.startswith("codex.")}
        self.codex_services = {*CODEX_SERVICES, *(name for name in named if name.startswith("codex"))}

    def claude_call(self, span: Span) -> Json:
        # Some arguments are attributes, and the rest come with the output in an event.
        told = mapping(unquoted(span.get("tool_parameters"))) | span.attributes
        told |= next((attributes for name, attributes in span.events if name == "tool.output"), {})
        name = text(span.get("tool_name"))
        output = span.get("error") or (None if name == "Write" else told.pop("content", None))
        spelled = {name: told[key] for key, name in CLAUDE_ARGUMENTS.items() if key in told}
        arguments = unquoted(span.get("tool_input")) or spelled or None
        if isinstance(arguments, dict) and "full_command" in told:  # the input's long values are cut
            arguments = arguments | {"command": told["full_command"]}
        if name == "mcp_tool" and told.get("mcp_server_name"):
            name = f"mcp__{text(told['mcp_server_name'])}__{text(told.get('mcp_tool_name'))}"
        elif name == "mcp_tool":
            span.components.append(UNNAMED_SERVER)
        output = output or told.get("output", told.get("diff"))
        return _tool(span, name, span.get("tool_use_id"), arguments, output) | {SERVER: told.get("mcp_server_name")}

    def claude_code(self, span: Span) -> Json:
        name = span.name.removeprefix("claude_code.")
        span.agent = text(span.get("agent_id")) or None
        facts = {"gen_ai.request.model": span.get("model") or span.resource.get("model")}
        if name == "tool_decision" and span.get("decision") == "reject":
            span.failed = True
            return facts | self.claude_call(span)
        if name == "tool_result" or (
            name == "tool" and (span.get("tool_use_id") or "claude_code.tool_result" not in self.recorded)
        ):
            return facts | self.claude_call(span)
        if name == "user_prompt" or (name == "interaction" and "claude_code.user_prompt" not in self.recorded):
            facts[PROMPT] = span.get("prompt", PROMPT)
        if name == "api_request" or (name == "llm_request" and "claude_code.api_request" not in self.recorded):
            facts[TOKENS] = sum(count(span.get(kind)) for kind in CLAUDE_TOKENS)
        if name == "assistant_response" or "claude_code.assistant_response" not in self.recorded:
            facts[OUTPUT] = _said("assistant", span.get("response", "response.model_output"))
        if name == "mcp_server_connection":
            _connected(span, [span.get("server_name")])
        elif name == "skill_activated":
            span.components += loaded.skill(span.get("skill.name"))
        if plugin := text(span.get("plugin.name")):
            whole = "@".join(filter(None, (plugin, text(span.get("marketplace.name")))))
            use = Use.CONNECTED if name.startswith("plugin_") else Use.USED
            span.components.append(Component(Kind.PLUGIN, whole, text(span.get("plugin.version")), use))
        return facts

    def codex(self, span: Span) -> Json:
        name = span.name.removeprefix("codex.")
        facts = {"gen_ai.request.model": span.get("model")}
        if name == "agent_communication" and span.get("kind") == "spawn":
            self.subagents.add(text(span.get("receiver_thread_id")))
            facts |= {PROMPT: span.get("content"), PARENT: span.get("sender_thread_id")}
        thread = text(span.get("conversation.id") or (PARENT in facts and span.get("receiver_thread_id")))
        span.agent = thread if thread in self.subagents else ""
        tool = text(span.get("tool_name"))
        is_refused = name == "tool_decision" and span.get("decision") in ("denied", "abort")
        if is_refused or (name == "tool_result" and not (self.runs_scripts and is_script(tool, span.get("arguments")))):
            span.failed = span.failed or is_refused
            server = text(span.get("mcp_server")) or (mcp_parts(text(span.get("tool_namespace"))) or ("",))[0]
            facts |= _tool(span, tool, span.get("call_id"), span.get("arguments"), span.get("output"))
            facts |= {SERVER: server, EXIT_STATUS: status_before(text(span.get("output")))}
        elif name == "user_prompt":
            facts[PROMPT] = span.get("prompt")
        elif name == "conversation_starts":
            _connected(span, span.get("mcp_servers"))
        elif span.get("event.kind") == "response.completed":
            facts[TOKENS] = count(span.get("input_token_count")) + count(span.get("output_token_count"))
        return facts

    def gemini_cli(self, span: Span) -> Json:
        name = span.name.removeprefix("gemini_cli.")
        if name == "agent.start":
            self.subagents.add(text(span.get("agent_id")))
        asker = text(span.get("prompt_id", "agent_id")).partition("#")[0]
        span.agent = asker if asker in self.subagents else ""
        facts = {"gen_ai.request.model": span.get("model", "gen_ai.request.model")}
        is_conversation = not text(span.get("role")).startswith("utility")
        if name == "user_prompt":
            facts[PROMPT] = span.get("prompt")
        elif name == "config":
            _connected(span, span.get("mcp_servers"))
            extensions = text(span.get("extensions")).split(",")
            span.components += [Component(Kind.PLUGIN, extension, use=Use.CONNECTED) for extension in extensions]
        elif name == "api_request" and is_conversation:
            facts[INPUT] = self.gemini_news(span)
        elif name == "api_response":
            facts[TOKENS] = count(span.get("total_token_count"))
            chunks = messages_in(span.get("response_text"), "model") if is_conversation else ()
            facts[OUTPUT] = _joined(
                [part for chunk in chunks for part in items(chunk.get("parts", chunk.get("content")))]
            )
        elif name == "tool_call" and span.is_record:
            span.starts = text(mapping(unquoted(span.get("metadata"))).get("agentId"))
            facts |= _tool(span, span.get("function_name"), None, span.get("function_args"), span.get("error"))
            facts[SERVER] = server = text(span.get("mcp_server_name"))
            facts[SERVERS_TOOL] = text(span.get("function_name")).removeprefix(f"mcp_{server}_")
        elif name == "tool_call" and "gemini_cli.tool_call" not in self.recorded:
            arguments = mapping(unquoted(span.get(INPUT))).get("args")
            facts |= _tool(
                span, span.get("gen_ai.tool.name"), span.get("gen_ai.tool.call_id"), arguments, span.get(OUTPUT)
            )
        elif name == "llm_call" and "gemini_cli.api_response" not in self.recorded:
            facts[TOKENS] = count(span.get("gen_ai.usage.input_tokens")) + count(span.get("gen_ai.usage.output_tokens"))
        return facts

    def gemini_news(self, span: Span) -> list[Json]:
        """What only a request tells: the results of the calls before it, or a subagent's task."""
        history = mappings(unquoted(span.get("request_text")))
        parts = mappings(history[-1].get("parts")) if history else []
        results = [part for part in parts if "functionResponse" in part]
        return _said("user", results or (parts if span.agent else None))

    def translate(self, span: Span) -> None:
        span.written = span.attributes
        service = span.resource.get("service.name", "")
        version = span.resource.get("service.version", "")
        whole: Callable[[Span], Json] | None = None
        if span.name.startswith("claude_code."):
            service, whole = "claude-code", self.claude_code
        elif span.name.startswith("codex.") or service in self.codex_services:
            service, whole, version = "codex", self.codex, text(span.get("app.version")) or version
        elif span.name.startswith("gemini_cli.") or service == "gemini-cli":
            service, whole, version = "gemini-cli", self.gemini_cli, ""  # the version that it gives is Node's
        elif service == "github-copilot":
            service = "copilot-cli"
        if not service.startswith("unknown_service"):
            use = Use.USED if whole or service == "copilot-cli" else Use.GUESSED
            span.components.append(Component(Kind.HARNESS, service, version, use))
        if whole:
            span.is_known = True
            span.attributes = whole(span)
        else:
            span.attributes = span.attributes | _copilot(span) | _vercel(span) | _framework(span)


def _joined(parts: list[Any]) -> list[Json]:
    """A streamed reply, with each run of pieces as one part."""
    runs: list[tuple[Any, list[str]]] = []
    for part in parts:
        piece = mapping(part) or {"text": part}
        if not isinstance(piece.get("text"), str):
            runs.append((part, []))
        elif runs and runs[-1][1] and runs[-1][0].get("thought") == piece.get("thought"):
            runs[-1][1].append(piece["text"])
        elif piece["text"]:
            runs.append((piece, [piece["text"]]))
    return _said("model", [part | {"text": "".join(pieces)} if pieces else part for part, pieces in runs])


def _copilot(span: Span) -> Json:
    _connected(span, items(unquoted(span.get("github.copilot.context.mcp_server_names"))))
    for name in items(unquoted(span.get("github.copilot.context.skills"))):
        span.components += loaded.skill(name, Use.CONNECTED)
    if server := span.get("github.copilot.tool.parameters.mcp_server_name"):
        return {SERVER: server, SERVERS_TOOL: span.get("github.copilot.tool.parameters.mcp_tool_name")}
    # By default it gives the server's sha256, and names the tool SERVER/TOOL by theirs. A search knows those.
    if hashed := text(span.get("github.copilot.tool.parameters.mcp_server_name_hash")):
        tool = span.get("github.copilot.tool.parameters.mcp_tool_name", "gen_ai.tool.name")
        return {SERVER: hashed, SERVERS_TOOL: text(tool).removeprefix(f"{hashed}/")}
    return {}


def _vercel(span: Span) -> Json:
    operation = text(span.get("ai.operationId")) or span.name
    if not operation.startswith("ai."):
        return {}
    if operation == "ai.toolCall":
        arguments = span.get("ai.toolCall.args", "ai.toolCall.input")
        output = _decoded(span.get("ai.toolCall.result", "ai.toolCall.output"))
        return _tool(span, span.get("ai.toolCall.name"), span.get("ai.toolCall.id"), arguments, output)
    span.is_known = operation.startswith(("ai.generate", "ai.stream", "ai.embed", "ai.rerank"))
    span.wraps = operation.count(".") == 1
    answer = {
        "role": "assistant",
        "reasoning": span.get("ai.response.reasoning"),
        "content": span.get("ai.response.text", "ai.response.object", "ai.result.text"),
        "tool_calls": span.get("ai.response.toolCalls", "ai.result.toolCalls"),
    }
    usage = {key.removeprefix("ai.usage."): value for key, value in span.attributes.items()}
    asked = list(messages_in(span.get("ai.prompt.messages", "ai.prompt"), "user"))
    return {INPUT: asked, OUTPUT: [answer], TOKENS: tokens_in(usage) or count(usage.get("tokens"))}


def _decoded(value: Any) -> Any:
    """A value that was written as JSON, even if it is a string."""
    if text(value).startswith('"') and isinstance(listed := unquoted(f"[{value}]"), list):
        return listed[0] if len(listed) == 1 else value
    return value


def _framework(span: Span) -> Json:
    """The frameworks that give every span a kind, an input and an output."""
    for kind_name, tool_name, input_name, output_name in FRAMEWORKS:
        if kind := text(_decoded(span.get(kind_name))).lower():
            span.is_known = kind in (*REQUESTS, *STEPS)
            given, answer = _decoded(span.get(input_name)), _decoded(span.get(output_name))
            if kind == "tool":
                name = span.get("gen_ai.tool.name", tool_name) or TOOL_PREFIX.sub("", span.name)
                arguments = unquoted(given)
                if mapping(arguments).keys() == {"input"}:
                    arguments = arguments["input"]
                return _tool(span, name, span.get("gen_ai.tool.call.id"), arguments, answer)
            if kind in REQUESTS:
                usage = unquoted(span.get("langfuse.observation.usage_details", "mlflow.chat.tokenUsage"))
                facts = {"llm.model_name": span.get("langfuse.observation.model.name"), TOKENS: tokens_in(usage)}
                return facts | {INPUT: list(messages_in(given, "user")), OUTPUT: list(messages_in(answer, "assistant"))}
    return {}
