"""One small log in each format. In each, a person asks, a shell command runs, and the agent answers."""

import base64
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import sha256

AT, LATER = "2026-03-01T10:00:00.000Z", "2026-03-01T10:00:02.000Z"
ASKED, COMMAND, PRINTED, ANSWERED = "Run the tests.", "npm install left-pad@1.3.0", "added 1 package", "They pass."
PACKET_KEY = PrivateKey(Ed25519PrivateKey.from_private_bytes(bytes(32)))


def lines(*rows):
    return b"".join(json.dumps(row).encode() + b"\n" for row in rows)


def claude_row(kind, content, uuid="", message=None, **more):
    row = {"parentUuid": None, "isSidechain": False, "sessionId": "s1", "version": "2.1.0", "timestamp": AT}
    return row | {"type": kind, "uuid": uuid, "message": {"content": content} | (message or {})} | more


def tool_use(name, call_id="c1", **arguments):
    return [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]


def tool_result(content, call_id="c1", **more):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": content} | more]


def codex_row(layer, label=None, **payload):
    return {"timestamp": AT, "type": layer, "payload": ({"type": label} if label else {}) | payload}


def codex_item(label, **item):
    return codex_row("event_msg", "item_completed", item={"type": label} | item)


def codex_message(role, words):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words}]}


def hook(name, **fields):
    return {"session_id": "s1", "hook_event_name": name} | fields


def cursor(name, **fields):
    return {"conversation_id": "s1", "generation_id": "g1", "hook_event_name": name, "model": "m1"} | fields


def span(number, attributes, parent=0, **more):
    pairs = [
        {"key": key, "value": {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}}
        for key, value in attributes.items()
    ]
    times = {"startTimeUnixNano": f"17000000{number:02}000000000", "endTimeUnixNano": f"17000000{number:02}500000000"}
    return (
        {"traceId": "t", "spanId": str(number), "parentSpanId": str(parent or ""), "attributes": pairs} | times | more
    )


def trace(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def ledger(*steps):
    entries, previous = [], "genesis"
    for number, (kind, payload) in enumerate(steps):
        line = {"seq": number, "ts": 1772359200000 + 1000 * number, "kind": kind, "payload": payload}
        line |= {"prevHash": previous, "hash": ""}
        line["hash"] = previous = sha256(json.dumps(line, ensure_ascii=False).encode())
        entries.append({"line": json.dumps(line, ensure_ascii=False), "redacted": False})
    return entries


def packet(entries, digest="", **predicate):
    digest = digest or sha256(json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode())
    statement = {
        "subject": [{"digest": {"sha256": digest}}],
        "predicate": {"generator": "console/1.0", "events": entries, "redactionCount": 0} | predicate,
    }
    raw_key, envelope = PACKET_KEY.key.public_key().public_bytes_raw(), json.loads(dsse.sign(statement, PACKET_KEY))
    envelope["signatures"][0]["keyid"] = sha256(raw_key)
    return {"format": "testigo-proofpack/v0.1", "envelope": envelope, "publicKey": base64.b64encode(raw_key).decode()}


SHELL = {"tool_name": "Bash", "tool_use_id": "c1", "tool_input": {"command": COMMAND}}
CODEX_META = codex_row("session_meta", id="s1", cli_version="0.140.0", git={"repository_url": "git@host.test:a/b.git"})
CODEX_CALL = {"type": "function_call", "name": "shell", "call_id": "c1"}
CODEX_CALL["arguments"] = json.dumps({"command": ["bash", "-lc", COMMAND]})
CODEX_OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": PRINTED}
GEMINI_HEADER = {"sessionId": "s1", "projectHash": "p"}
GEMINI_CALL = {"id": "c1", "name": "run_shell_command", "args": {"command": COMMAND}, "status": "success"}
GEMINI_CALL["result"] = [{"functionResponse": {"response": {"output": PRINTED}}}]
GEMINI_MESSAGES = [
    {"id": "1", "type": "user", "content": [{"text": ASKED}], "timestamp": AT},
    {"id": "2", "type": "gemini", "content": "", "model": "m1", "toolCalls": [GEMINI_CALL], "tokens": {"total": 7}},
    {"id": "3", "type": "gemini", "content": ANSWERED},
]
COPILOT_CALL = {"toolCallId": "c1", "arguments": {"command": COMMAND}}
GENAI_CALL = {"type": "tool_call", "id": "c1", "name": "bash", "arguments": {"command": COMMAND}}
GENAI_MESSAGES = [
    {"role": "user", "parts": [{"type": "text", "content": ASKED}]},
    {"role": "assistant", "parts": [GENAI_CALL]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": PRINTED}]},
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWERED}]},
]
LEDGER = ledger(
    ("prompt", {"prompt": ASKED}),
    ("tool_call", {"tool": "Bash", "input": json.dumps({"command": COMMAND})}),
    ("tool_result", {"tool": "Bash", "excerpt": PRINTED}),
    ("turn_end", {"note": "Grüße"}),
)


def chat(number, given):
    messages = {
        "gen_ai.input.messages": json.dumps(GENAI_MESSAGES[:given]),
        "gen_ai.output.messages": json.dumps(GENAI_MESSAGES[given : given + 1]),
    }
    return span(number, messages | {"gen_ai.request.model": "m1", "gen_ai.usage.input_tokens": 10}, parent=1)


def log_record(number, name, **attributes):
    record = span(number, {"event.name": name} | {key.replace("__", "."): value for key, value in attributes.items()})
    return {"timeUnixNano": record["startTimeUnixNano"], "attributes": record["attributes"]}


def logs(service, *records):
    resource = {"attributes": span(0, {"service.name": service, "service.version": "1.2.3"})["attributes"]}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": list(records)}]}]}


def script(source, call_id="c1"):
    return codex_row("response_item", "custom_tool_call", name="exec", call_id=call_id, input=source)


def script_output(*printed, call_id="c1", state="completed"):
    blocks = [{"type": "input_text", "text": words} for words in (f"Script {state}\nOutput:\n", *printed)]
    return codex_row("response_item", "custom_tool_call_output", call_id=call_id, output=blocks)


def streamed(kind, content, **more):
    return {"type": kind, "session_id": "s1", "message": {"id": kind, "content": content}} | more


def said(role, *parts, **more):
    return {"role": role, "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]} | more


def qwen_row(kind, role, *parts, **more):
    return {"type": kind, "sessionId": "s1", "version": "0.9.0", "message": {"role": role, "parts": list(parts)}} | more


def observation(number, kind, given, answer, **more):
    times = {"startTime": f"2026-03-01T10:00:{number:02}Z", "endTime": f"2026-03-01T10:00:{number:02}.5Z"}
    return {"id": str(number), "traceId": "t", "type": kind, "input": given, "output": answer} | times | more


ARGUMENTS = {"command": COMMAND}
OPENAI_MESSAGES = [
    {"role": "user", "content": ASKED},
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "sh", "arguments": json.dumps(ARGUMENTS)}}]},
    {"role": "tool", "tool_call_id": "c1", "content": PRINTED},
    {"role": "assistant", "content": ANSWERED},
]
ANTHROPIC_MESSAGES = [
    said("user", ASKED),
    said("assistant", *tool_use("Bash", command=COMMAND)),
    said("user", *tool_result(PRINTED)),
    said("assistant", ANSWERED),
]
GEMINI_ASKS = {"functionCall": {"id": "c1", "name": "run_shell_command", "args": ARGUMENTS}}
GEMINI_ANSWER = {"functionResponse": {"id": "c1", "name": "run_shell_command", "response": {"output": PRINTED}}}
OPENCODE_CALL = {"type": "tool", "tool": "bash", "callID": "c1"}
OPENCODE_CALL["state"] = {"status": "completed", "input": ARGUMENTS, "output": PRINTED, "metadata": {"exit": 0}}
OPENCODE_MESSAGES = [
    {"info": {"id": "m1", "role": "user"}, "parts": [{"type": "text", "text": ASKED}]},
    {
        "info": {"id": "m2", "role": "assistant", "modelID": "m1", "tokens": {"input": 3, "cache": {"read": 4}}},
        "parts": [{"type": "step-start"}, OPENCODE_CALL, {"type": "text", "text": ANSWERED}],
    },
]
VSCODE_ROUNDS = {
    "toolCallRounds": [
        {"toolCalls": [{"id": "c1", "name": "run_in_terminal", "arguments": json.dumps(ARGUMENTS)}]},
        {"response": ANSWERED},
    ],
    "toolCallResults": {"c1": {"content": [{"value": {"node": {"children": [{"text": PRINTED}]}}}]}},
}
VSCODE_SHOWN = {"kind": "toolInvocationSerialized", "toolId": "run_in_terminal", "toolCallId": "x", "isComplete": True}
VSCODE_SHOWN["toolSpecificData"] = {"commandLine": {"original": COMMAND}, "terminalCommandOutput": {"text": PRINTED}}
VSCODE_REQUEST = {"requestId": "r1", "message": {"text": ASKED}, "modelId": "copilot/m1"}
VSCODE_CHAT = {"sessionId": "s1", "responderUsername": "GitHub Copilot", "requests": []}
CODEX_COMMAND = {"id": "i1", "type": "command_execution", "command": COMMAND}
# These layouts have no place for that part of the story.
WITHOUT_PROMPT = ("claude-code-stream", "cursor-stream", "codex-stream", "opencode/stream")
WITHOUT_REPLY = ("testigo", "otlp/codex records")
WITHOUT_RESULT = ("cursor", "otlp/claude code records")

# By format, and after a slash its layout, the records of a log.
SAMPLES = {
    "ape": [
        {
            "sessionId": "s1",
            "provider": {"harness": {"name": "h", "version": "1"}},
            "timeline": [
                {"event": "beforeSubmitPrompt", "ts": AT, "prompt": ASKED},
                {"event": "preToolUse", "ts": AT} | SHELL,
                {"event": "postToolUse", "ts": LATER, "tool_result": PRINTED} | SHELL,
                {"event": "afterAgentResponse", "ts": LATER, "text": ANSWERED},
            ],
        }
    ],
    "claude-code": [
        claude_row("user", ASKED, "1"),
        claude_row("assistant", tool_use("Bash", command=COMMAND), "2", {"model": "m1"}),
        claude_row("user", tool_result(PRINTED), "3", timestamp=LATER),
        claude_row("assistant", [{"type": "text", "text": ANSWERED}], "4"),
    ],
    "codex": [
        CODEX_META,
        codex_row("response_item", **codex_message("user", "<environment_context>here</environment_context>")),
        codex_row("response_item", **codex_message("user", ASKED)),
        codex_row("event_msg", "user_message", message=ASKED),
        codex_row("response_item", **CODEX_CALL),
        codex_row("event_msg", "exec_command_end", call_id="c1", exit_code=0, duration={"secs": 1, "nanos": 0}),
        codex_row("response_item", **CODEX_OUTPUT),
        codex_row("event_msg", "agent_message", message=ANSWERED),
        codex_row("response_item", **codex_message("assistant", ANSWERED)),
    ],
    "codex/bare items": [
        {"id": "s1", "timestamp": AT, "instructions": None},
        {"record_type": "state"},
        codex_message("user", ASKED),
        CODEX_CALL,
        CODEX_OUTPUT | {"output": json.dumps({"output": PRINTED, "metadata": {"exit_code": 0}})},
        codex_message("assistant", ANSWERED),
    ],
    "codex/typed items": [
        CODEX_META,
        codex_row("response_item", **codex_message("user", ASKED)),
        codex_item("UserMessage", content=[{"type": "text", "text": ASKED}]),
        codex_item("CommandExecution", id="x1", command=["zsh", "-lc", COMMAND], aggregated_output=PRINTED),
        codex_item("AgentMessage", content=[{"type": "Text", "text": ANSWERED}]),
    ],
    "gemini-cli": [GEMINI_HEADER | {"messages": GEMINI_MESSAGES}],
    "gemini-cli/lines": [
        GEMINI_HEADER,
        GEMINI_MESSAGES[0],
        GEMINI_MESSAGES[1] | {"toolCalls": []},
        GEMINI_MESSAGES[1],
        {"$rewindTo": "1"},
        {"$set": {"messages": GEMINI_MESSAGES[::2]}},
    ],
    "copilot-cli": [
        {"type": "session.start", "data": {"sessionId": "s1", "copilotVersion": "1.0.64", "version": 1}},
        {"type": "user.message", "data": {"content": ASKED}},
        {"type": "assistant.message", "data": {"toolRequests": [COPILOT_CALL | {"name": "bash"}], "outputTokens": 3}},
        {"type": "tool.execution_start", "data": COPILOT_CALL | {"toolName": "bash"}},
        {"type": "tool.execution_complete", "data": {"toolCallId": "c1", "result": {"content": PRINTED}}},
        {"type": "assistant.message", "data": {"content": ANSWERED, "outputTokens": 4}},
    ],
    "claude-code-hooks": [
        hook("UserPromptSubmit", prompt=ASKED),
        hook("PreToolUse", **SHELL),
        hook("PermissionRequest", tool_name="Bash"),
        hook("PostToolUse", **SHELL, tool_response={"stdout": PRINTED, "stderr": ""}),
        hook("PostToolBatch", tool_calls=[SHELL | {"tool_response": PRINTED}]),
        hook("MessageDisplay", message_id="m", delta=ANSWERED[:4]),
        hook("MessageDisplay", message_id="m", delta=ANSWERED[4:]),
        hook("Stop", last_assistant_message=ANSWERED),
    ],
    "codex-hooks": [
        hook("UserPromptSubmit", prompt=ASKED, model="m1", turn_id="t"),
        hook("PostToolUse", **SHELL, tool_response=PRINTED),
        hook("Stop", last_assistant_message=ANSWERED),
    ],
    "copilot-hooks": [
        hook("UserPromptSubmit", prompt=ASKED, transcript_path="/home/dev/.copilot/session-state/s1/events.jsonl"),
        hook("PreToolUse", **SHELL | {"tool_use_id": None}),
        hook("PostToolUse", **SHELL | {"tool_use_id": None}, tool_result={"text_result_for_llm": PRINTED}),
        hook("SubagentStop", last_assistant_message=ANSWERED),
    ],
    "gemini-hooks": [
        hook("BeforeAgent", prompt=ASKED),
        hook("BeforeTool", **SHELL | {"tool_use_id": None}),
        hook("AfterTool", **SHELL | {"tool_use_id": None}, tool_response={"llmContent": PRINTED, "returnDisplay": ""}),
        hook("AfterAgent", prompt=ASKED, prompt_response=ANSWERED),
    ],
    "cursor-hooks": [
        cursor("beforeSubmitPrompt", prompt=ASKED, user_email="dev@example.com"),
        cursor("preToolUse", **SHELL),
        cursor("preToolUse", **SHELL),
        cursor("beforeShellExecution", command=COMMAND),
        cursor("postToolUse", **SHELL, tool_output=json.dumps({"output": PRINTED, "exitCode": 0})),
        cursor("afterAgentResponse", text=ANSWERED, input_tokens=5, output_tokens=2),
        cursor("stop", input_tokens=5, output_tokens=2),
    ],
    "cursor-hooks/shell hooks only": [
        cursor("beforeSubmitPrompt", prompt=ASKED),
        cursor("beforeShellExecution", command=COMMAND, cwd="/"),
        cursor("afterShellExecution", command=COMMAND, output=PRINTED),
        cursor("afterAgentResponse", text=ANSWERED),
    ],
    "atif": [
        {
            "schema_version": "ATIF-v1.7",
            "agent": {"name": "h", "version": "1"},
            "steps": [
                {"source": "user", "message": ASKED},
                {
                    "source": "agent",
                    "tool_calls": [{"tool_call_id": "c1", "function_name": "bash", "arguments": {"command": COMMAND}}],
                    "observation": {"results": [{"content": PRINTED}]},
                },
                {"source": "agent", "message": [{"type": "text", "text": ANSWERED}]},
            ],
        }
    ],
    "otlp": [
        trace(
            chat(2, 1),
            span(
                3,
                {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": "bash",
                    "gen_ai.tool.call.result": PRINTED,
                },
                1,
            ),
        ),
        trace(chat(4, 3), span(1, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 20})),
    ],
    "otlp/openinference": [
        trace(
            span(1, {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": ASKED}),
            span(
                2,
                {
                    "openinference.span.kind": "TOOL",
                    "tool.name": "bash",
                    "input.value": COMMAND,
                    "output.value": PRINTED,
                },
            ),
            span(3, {"llm.output_messages.0.message.content": ANSWERED}),
        )
    ],
    "otlp/claude code": [
        trace(
            span(1, {"user_prompt": ASKED, "session.id": "s1"}, name="claude_code.interaction"),
            span(
                2,
                {"tool_name": "Bash", "full_command": COMMAND},
                1,
                name="claude_code.tool",
                events=[span(0, {"output": PRINTED}, name="tool.output")],
            ),
            span(
                3,
                {"model": "m1", "input_tokens": 1, "cache_read_tokens": 6, "response.model_output": ANSWERED},
                1,
                name="claude_code.llm_request",
            ),
        )
    ],
    "testigo": [packet(LEDGER)],
    "codex/script": [
        CODEX_META,
        codex_row("event_msg", "user_message", message=ASKED),
        script(f"const cmd = '{COMMAND}';\ntext(await tools.exec_command({{cmd}}));"),
        script_output(json.dumps({"exit_code": 0, "output": PRINTED})),
        codex_row("event_msg", "agent_message", message=ANSWERED),
    ],
    "codex/script and operations": [
        codex_row("session_meta", id="s1", history_mode="paginated"),
        codex_item("UserMessage", content=[{"type": "text", "text": ASKED}]),
        script(f'text(await tools.exec_command({{"cmd": "{COMMAND}"}}));'),
        codex_item("CommandExecution", id="x1", command=["sh", "-c", COMMAND], aggregated_output=PRINTED, exit_code=0),
        script_output(PRINTED),
        codex_item("AgentMessage", content=[{"type": "Text", "text": ANSWERED}]),
    ],
    "claude-code-stream": [
        {"type": "system", "subtype": "init", "session_id": "s1", "claude_code_version": "2.1.0", "skills": ["a:b"]},
        streamed("assistant", tool_use("Bash", command=COMMAND)),
        streamed("user", tool_result(PRINTED)),
        streamed("assistant", ANSWERED),
        {"type": "result", "result": ANSWERED, "modelUsage": {"m1": {"inputTokens": 5, "outputTokens": 2}}},
    ],
    "cursor-stream": [
        {"type": "system", "subtype": "init", "session_id": "s1"},
        {"type": "tool_call", "call_id": "c1", "tool_call": {"shellToolCall": {"args": ARGUMENTS}}},
        {
            "type": "tool_call",
            "call_id": "c1",
            "tool_call": {"shellToolCall": {"result": {"success": {"stdout": PRINTED}}}},
        },
        {"type": "thinking", "subtype": "delta", "text": "Hm."},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": ANSWERED}]}, "timestamp_ms": 1},
        {"type": "result", "result": ANSWERED},
    ],
    "codex-stream": [
        {"type": "thread.started", "thread_id": "s1"},
        {"type": "item.started", "item": CODEX_COMMAND},
        {"type": "item.completed", "item": CODEX_COMMAND | {"aggregated_output": PRINTED, "exit_code": 0}},
        {"type": "item.completed", "item": {"id": "i2", "type": "agent_message", "text": ANSWERED}},
        {"type": "turn.completed", "usage": {"input_tokens": 5, "cached_input_tokens": 4, "output_tokens": 2}},
    ],
    "gemini-cli-stream": [
        {"type": "init", "session_id": "s1", "model": "m1"},
        {"type": "message", "role": "user", "content": ASKED},
        {"type": "tool_use", "tool_id": "c1", "tool_name": "run_shell_command", "parameters": ARGUMENTS},
        {"type": "tool_result", "tool_id": "c1", "status": "success", "output": PRINTED},
        {"type": "message", "role": "assistant", "content": ANSWERED[:4], "delta": True},
        {"type": "message", "role": "assistant", "content": ANSWERED[4:], "delta": True},
        {"type": "result", "stats": {"total_tokens": 7, "tool_calls": 1}},
    ],
    "copilot-cli-stream": [
        {"type": "user.message", "data": {"content": ASKED}},
        {"type": "assistant.tool_call_delta", "data": {"inputDelta": "{"}, "ephemeral": True},
        {"type": "tool.execution_start", "data": COPILOT_CALL | {"toolName": "bash"}},
        {"type": "tool.execution_complete", "data": {"toolCallId": "c1", "result": {"content": PRINTED}}},
        {"type": "assistant.message", "data": {"content": ANSWERED, "reasoningText": "Hm."}},
        {"type": "assistant.reasoning", "data": {"content": "Hm."}, "ephemeral": True},
        {"type": "result", "sessionId": "s1"},
    ],
    "otlp/vercel": [
        trace(
            span(
                2,
                {"ai.prompt.messages": json.dumps([said("user", ASKED)]), "ai.usage.promptTokens": 7},
                1,
                name="ai.streamText.doStream",
            ),
            span(
                3,
                {
                    "ai.toolCall.name": "sh",
                    "ai.toolCall.args": json.dumps(ARGUMENTS),
                    "ai.toolCall.result": json.dumps(PRINTED),
                },
                1,
                name="ai.toolCall",
            ),
            span(
                1,
                {"ai.prompt": json.dumps({"prompt": ASKED}), "ai.response.text": ANSWERED, "ai.usage.promptTokens": 7},
                name="ai.streamText",
            ),
        )
    ],
    "otlp/claude code records": [
        logs("claude-code", log_record(1, "claude_code.user_prompt", prompt=ASKED, session__id="s1")),
        logs(
            "claude-code",
            log_record(2, "claude_code.api_request", model="m1", input_tokens=1, cache_read_tokens=6),
            log_record(3, "claude_code.tool_result", tool_name="Bash", tool_input=json.dumps(ARGUMENTS)),
            log_record(4, "claude_code.assistant_response", response=ANSWERED),
        ),
    ],
    "otlp/codex records": [
        logs(
            "codex_exec",
            log_record(1, "codex.user_prompt", prompt=ASKED, conversation__id="s1"),
            log_record(2, "codex.sse_event", event__kind="response.completed", input_token_count="7"),
            log_record(
                3,
                "codex.tool_result",
                tool_name="exec_command",
                call_id="exec-1",
                arguments=json.dumps({"cmd": COMMAND}),
                output=PRINTED,
            ),
            log_record(4, "codex.tool_result", tool_name="exec", call_id="c1", arguments="await tools.exec_command()"),
        )
    ],
    "otlp/gemini records": [
        logs(
            "gemini-cli",
            log_record(1, "gemini_cli.user_prompt", prompt=ASKED, session__id="s1"),
            log_record(
                2,
                "gemini_cli.api_response",
                total_token_count=7,
                response_text=json.dumps({"candidates": [{"content": {"parts": [GEMINI_ASKS]}}]}),
            ),
            log_record(
                3, "gemini_cli.tool_call", function_name="run_shell_command", function_args=json.dumps(ARGUMENTS)
            ),
            log_record(4, "gemini_cli.api_request", request_text=json.dumps([{"parts": [GEMINI_ANSWER]}])),
            log_record(
                5,
                "gemini_cli.api_response",
                response_text=json.dumps([{"parts": [{"text": words}]} for words in (ANSWERED[:4], ANSWERED[4:])]),
            ),
        )
    ],
    "langfuse": [
        {
            "trace": {"id": "t", "sessionId": "s1"},
            "observations": [
                observation(1, "GENERATION", OPENAI_MESSAGES[:1], OPENAI_MESSAGES[1], usageDetails={"total": 7}),
                observation(2, "TOOL", json.dumps(ARGUMENTS), PRINTED, name="sh"),
                observation(3, "GENERATION", {"messages": OPENAI_MESSAGES[:3]}, ANSWERED, model="m1"),
            ],
        }
    ],
    "messages": OPENAI_MESSAGES,
    "messages/anthropic": [{"model": "m1", "system": "Be brief.", "messages": ANTHROPIC_MESSAGES}],
    "messages/responses": [
        said("user", ASKED),
        CODEX_CALL,
        CODEX_OUTPUT,
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWERED}]},
    ],
    "cursor": [
        {"role": "user", "message": {"content": [{"type": "text", "text": f"<user_query>\n{ASKED}\n</user_query>"}]}},
        {"role": "assistant", "message": {"content": [{"type": "tool_use", "name": "Shell", "input": ARGUMENTS}]}},
        {"role": "assistant", "message": {"content": [{"type": "text", "text": ANSWERED}]}},
        {"type": "turn_ended", "status": "success"},
    ],
    "cline": [
        said("user", f"<task>\n{ASKED}\n</task>", "<environment_details>\n</environment_details>"),
        said(
            "assistant", f"<thinking>Hm.</thinking><execute_command>\n<command>{COMMAND}</command>\n</execute_command>"
        ),
        said("user", f"[execute_command for '{COMMAND}'] Result:", PRINTED),
        said("assistant", f"<attempt_completion>\n<result>\n{ANSWERED}\n</result>\n</attempt_completion>"),
    ],
    "cline/native calls": [
        {
            "version": 1,
            "agent": "lead",
            "sessionId": "s1",
            "messages": [
                ANTHROPIC_MESSAGES[0],
                said("assistant", *tool_use("run_commands", commands=[COMMAND]), metrics={"inputTokens": 7}),
                *ANTHROPIC_MESSAGES[2:],
            ],
        }
    ],
    "pi": [
        {"type": "session", "id": "s1", "timestamp": AT},
        {"type": "message", "message": said("user", ASKED)},
        {
            "type": "message",
            "message": said("assistant", {"type": "toolCall", "id": "c1", "name": "bash", "arguments": ARGUMENTS}),
        },
        {"type": "message", "message": said("toolResult", PRINTED, toolCallId="c1", toolName="bash")},
        {"type": "message", "message": said("assistant", ANSWERED, model="m1", usage={"input": 5, "cacheRead": 2})},
    ],
    "qwen-code": [
        qwen_row("user", "user", {"text": ASKED}),
        qwen_row("assistant", "model", {"text": "Hm.", "thought": True}, GEMINI_ASKS),
        {"type": "system", "systemPayload": {"uiEvent": {"function_name": "run_shell_command", "call_id": "c1"}}},
        qwen_row("tool_result", "user", GEMINI_ANSWER),
        qwen_row("assistant", "model", {"text": ANSWERED}, usageMetadata={"totalTokenCount": 7}),
    ],
    "opencode": [{"info": {"id": "s1", "version": "1.2.3"}, "messages": OPENCODE_MESSAGES}],
    "opencode/stream": [
        {"type": "tool_use", "sessionID": "s1", "part": OPENCODE_CALL | {"messageID": "m"}},
        {"type": "text", "sessionID": "s1", "part": {"type": "text", "text": ANSWERED, "messageID": "m"}},
    ],
    "copilot-chat": [
        VSCODE_CHAT
        | {"requests": [VSCODE_REQUEST | {"response": [VSCODE_SHOWN], "result": {"metadata": VSCODE_ROUNDS}}]}
    ],
    "copilot-chat/changes": [
        {"kind": 0, "v": VSCODE_CHAT},
        {"kind": 2, "k": ["requests"], "v": [VSCODE_REQUEST | {"response": [{"value": "Half"}]}]},
        {"kind": 2, "k": ["requests", 0, "response"], "i": 0, "v": [VSCODE_SHOWN, {"value": ANSWERED}]},
        {"kind": 2, "k": ["requests"], "i": 0},
    ],
    "chainloop": [
        {
            "chainloop.material.evidence.id": "CHAINLOOP_AI_CODING_SESSION",
            "data": {
                "agent": {"name": "claude-code", "version": "2.1.0"},
                "usage": {"input_tokens": 1, "cache_read_input_tokens": 6},
                "tools_used": {"summary": [{"tool_name": "Bash", "invocation_count": 1}]},
                "raw_session": {"main": [{"type": one["role"], "message": one} for one in ANTHROPIC_MESSAGES]},
            },
        }
    ],
}
