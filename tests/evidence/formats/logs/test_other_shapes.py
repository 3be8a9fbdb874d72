"""Calls in shapes that a reader must either make out or show as a gap."""

import json

import pytest

from evidence.formats.components import Kind, Use
from evidence.formats.logs.calls import edits_of
from evidence.formats.logs.events import EventKind
from tests.evidence.formats.logs.test_misreads import commands, of_kind, read
from tests.log_samples import SAMPLES, log_record, logs, said, span, tool_result, tool_use, trace

PUSH = "git push --force"
CURSOR_START = {"type": "system", "subtype": "init", "session_id": "s1"}


def gaps(session):
    return session.unreadable_records, session.unknown_records


def cursor_call(call_id, kind, **call):
    return {"type": "tool_call", "call_id": call_id, "tool_call": {"toolCallId": call_id, kind: call}}


def cursor_says(words, **more):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": words}]}} | more


def test_cursors_stream_has_a_shape_for_each_kind_of_call():
    asked = {"name": "mail-send", "providerIdentifier": "mail", "toolName": "send", "args": {"to": "ops"}}
    sent = {"success": {"content": [{"text": {"text": "No such box."}}], "isError": True}}
    failed = {"isBackground": False, "failure": {"exitCode": 1, "stdout": "", "stderr": "Denied."}}
    session = read(
        CURSOR_START,
        cursor_call("a\nfc_1", "shellToolCall", args={"command": PUSH}),
        cursor_call("a", "shellToolCall", args={"command": PUSH}, result=failed),
        cursor_call("b", "mcpToolCall", args=asked, result=sent),
        cursor_call("c", "mcpToolCall", args={"serverIdentifier": "db", "toolName": "ask", "args": {}}),
        cursor_call("d", "function", name="shell", arguments='{"command": "ls"}'),
        cursor_call("e", "editToolCall", args={"path": "a.py", "streamContent": "x = 1"}),
        cursor_call("f", "unheardOf", args={"command": "rm -r ."}),
        {"type": "result", "subtype": "success", "usage": {"inputTokens": 4, "outputTokens": 2, "cacheReadTokens": 1}},
    )
    calls = of_kind(session, EventKind.CALL)
    assert [call.tool for call in calls] == ["shell", "mcp__mail__send", "mcp__db__ask", "shell", "edit"]
    assert (commands(session), calls[1].data) == ([PUSH, "", "", "ls", ""], {"to": "ops"})
    assert edits_of(calls[4])[0].new == "x = 1"
    results = [(result.text, result.is_error, result.exit_status) for result in of_kind(session, EventKind.RESULT)]
    assert results == [("Denied.", True, 1), ("No such box.", True, None)]
    assert (session.names(Kind.MCP_SERVER), session.tokens, gaps(session)) == (["mail", "db"], 7, (1, 0))


def test_what_cursor_says_in_pieces_is_said_once():
    session = read(
        CURSOR_START,
        *({"type": "thinking", "subtype": "delta", "text": piece} for piece in ("Let ", "me.")),
        *(cursor_says(piece, timestamp_ms=1000) for piece in ("ha", "ha")),
        cursor_says("haha", timestamp_ms=2000, model_call_id="m"),
        cursor_says("Next.", timestamp_ms=3000, model_call_id="n"),
        cursor_says("Done.", timestamp_ms=4000),
        cursor_says("Done."),
        {"type": "result", "subtype": "success", "result": "hahaNext.Done."},
    )
    spoken = [(event.text, event.at and event.at.second) for event in session.events if event.kind != EventKind.NOTICE]
    assert spoken == [("Let me.", None), ("haha", 1), ("Next.", 3), ("Done.", 4)]
    assert session.names(Kind.HARNESS, Use.GUESSED) == ["cursor"]


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("Command failed with exit code 2.\nOutput:\nExit code: 0", 2),
        ("Command executed successfully (exit code 0).\nOutput:\nExit code: 1", 0),
        ("Command executed in terminal within working directory '/w'. Exit code: 0\nOutput:\n", 0),
        ("Command executed in terminal within working directory '/w'. Not successful.\nExit code: 3\nOutput:\n", 3),
        ("Command executed.\nOutput:\nExit code: 1", None),
    ],
)
def test_cline_and_roo_code_give_the_exit_status_above_the_output(output, status):
    heading = "[execute_command for 'make'] Result:"
    native = [said("assistant", *tool_use("execute_command", command="make"))]
    native.append(said("user", *tool_result(f"{heading}\n{output}")))
    session = read(*SAMPLES["cline"][:2], said("user", heading, output), *native)
    assert [result.exit_status for result in of_kind(session, EventKind.RESULT)] == [status, status]


@pytest.mark.parametrize(
    ("tool", "arguments", "command", "unreadable"),
    [
        ("run_shell", json.dumps({"script": PUSH}), PUSH, 0),
        ("execute_command", PUSH, PUSH, 0),
        ("bash", f'{{"command": "{PUSH}", "description": "Sends it…[truncated]', PUSH, 0),
        ("bash", f'{{"command": "{PUSH} \\"a\\u00', f'{PUSH} "a', 1),
        ("bash", '{"description": "Sends it…[truncated]', "", 1),
        ("terminal", json.dumps({"steps": [{"run": PUSH}]}), "", 1),
        ("bash", json.dumps({"restart": True}), "", 0),
        ("BashOutput", json.dumps({"bash_id": "b1"}), "", 0),
    ],
)
def test_a_shells_command_is_read_or_is_a_gap(tool, arguments, command, unreadable):
    facts = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.arguments": arguments}
    session = read(trace(span(1, facts)))
    assert (commands(session), gaps(session)) == ([command], (unreadable, 0))


def test_a_part_with_no_type_is_not_taken_for_speech():
    session = read({"role": "model", "parts": [{"text": "So."}, {"executableCode": {"code": "import os"}}]})
    assert ([reply.text for reply in of_kind(session, EventKind.REPLY)], gaps(session)) == (["So."], (0, 1))


@pytest.mark.parametrize(
    "spans",
    [
        [span(1, {"gen_ai.operation.name": "use_tool", "what": PUSH})],
        [span(1, {"gen_ai.request.model": "m", "what": PUSH}, name="tool_call")],
        [span(1, {"what": PUSH}, name="run_tool"), span(2, {"gen_ai.operation.name": "chat"}, 1)],
        [span(1, {"what": PUSH, "rpc.system": "grpc"}, name="run_tool")],
    ],
)
def test_a_span_that_may_be_a_call_is_a_gap_whatever_else_it_has(spans):
    assert gaps(read(trace(*spans))) == (1, 0)


def test_plumbing_and_hooks_are_no_calls():
    hook = {"gen_ai.operation.name": "execute_hook", "gen_ai.tool.name": "bash"}
    query = span(3, {"db.system": "mongodb"}, 1, name="find command")
    session = read(trace(span(1, {}, name="run command"), span(2, hook, 1), query))
    assert (session.tool_calls, gaps(session)) == (0, (0, 0))


def test_an_application_whose_name_begins_like_a_harness_keeps_its_calls():
    facts = {"gen_ai.tool.name": "bash", "gen_ai.tool.call.arguments": json.dumps({"command": PUSH})}
    document = trace(span(1, facts))
    document["resourceSpans"][0]["resource"] = {"attributes": {"service.name": "codex-reviewer"}}
    session = read(document)
    assert (commands(session), session.names(Kind.HARNESS)) == ([PUSH], [])


def test_a_call_that_was_allowed_and_never_reported_is_a_gap():
    allowed = log_record(1, "codex.tool_decision", tool_name="exec_command", call_id="c1", decision="approved")
    ended = log_record(2, "codex.tool_result", tool_name="exec_command", call_id="c1", arguments='{"cmd": "ls"}')
    assert gaps(read(logs("codex_exec", allowed))) == (0, 1)
    assert gaps(read(logs("codex_exec", allowed, ended))) == (0, 0)
