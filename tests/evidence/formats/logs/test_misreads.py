"""What a reader could get wrong without anyone noticing."""

import json

import pytest

from evidence.findings.scan import findings_of
from evidence.formats.components import Kind, Use
from evidence.formats.logs.calls import Edit, command_of, edits_of
from evidence.formats.logs.events import EventKind
from evidence.formats.logs.javascript import Program
from evidence.formats.logs.otlp_export import session_of
from evidence.formats.logs.readers import read_log
from tests import log_samples as samples
from tests.log_samples import (
    CODEX_META,
    SAMPLES,
    claude_row,
    codex_item,
    codex_row,
    cursor,
    lines,
    log_record,
    logs,
    said,
    script,
    script_output,
    span,
    tool_result,
    tool_use,
    trace,
)


def read(*rows):
    return read_log(lines(*rows))


def of_kind(session, kind):
    return [event for event in session.events if event.kind == kind]


def commands(session):
    return [command_of(call) for call in of_kind(session, EventKind.CALL)]


EXACT_SCRIPTS = [
    (r"""await tools.exec_command({cmd: 'a \'b\'\n\u00e9\x41', login: false})""", ["a 'b'\néA"]),
    ("const dir = 'src'\nconst r = await tools.exec_command({ cmd: `ls ${dir}` + ' -l' });", ["ls src -l"]),
    ("let cmd = 'ls'; cmd = 'rm x'; await tools['exec_command']({cmd})", ["rm x"]),
    ("const o = {a: {cmd: ['cd x', 'make'].join(' && ')}}; tools.exec_command(o.a)", ["cd x && make"]),
    ("for (const cmd of ['a', 'b']) { text(await tools.exec_command({cmd})); }", ["a", "b"]),
    ("const all = ['a', 'b']; await Promise.all(all.map(async (c) => tools.exec_command({cmd: c})))", ["a", "b"]),
    (
        "// tools.exec_command({cmd: 'no'})\n/['\"]/.test('tools.x()'); tools.exec_command({cmd: String.raw`a\\n`})",
        ["a\\n"],
    ),
]
OBSCURE_SCRIPTS = [
    "await tools.exec_command({cmd: atob('cm0gLXJmIC8=')})",
    "let cmd = 'ls'; cmd += '; rm x'; await tools.exec_command({cmd})",
    "const o = {cmd: 'ls'}; o.cmd = other; await tools.exec_command(o)",
    "await tools.exec_command({cmd: 'ls', ...more})",
    "const run = tools.exec_command; await run({cmd: 'rm x'})",
    "await tools[name]({cmd: 'rm x'})",
    "text(`${await tools.exec_command({cmd: 'rm x'})}`)",
    "eval(code)",
    "text('never closed); await tools.exec_command({cmd: `rm x`})",
    "const a = 'xxxxxxxxxx'; " + "a = a + a + a; " * 40 + "tools.exec_command({cmd: a})",
]


@pytest.mark.parametrize(("source", "expected"), EXACT_SCRIPTS)
def test_a_script_gives_the_commands_that_it_spells_out(source, expected):
    session = read(CODEX_META, script(source), script_output("ok"))
    assert (commands(session), session.tool_calls, session.unreadable_records) == (expected, len(expected), 0)


@pytest.mark.parametrize("source", OBSCURE_SCRIPTS)
def test_a_script_that_cannot_be_followed_is_a_gap_unless_its_operations_are_recorded(source):
    assert read(CODEX_META, script(source)).unreadable_records == 1
    assert read(CODEX_META, script(source), script_output("ok")).unreadable_records == 1
    ran = codex_item("CommandExecution", id="x", command=["sh", "-c", "rm x"], exit_code=0)
    session = read(CODEX_META, script(source), ran, script_output("ok"))
    assert (commands(session), session.unreadable_records) == (["rm x"], 0)


def test_rules_see_into_a_script():
    source = "await tools.exec_command({cmd: 'cat ~/.aws/credentials && git push --force origin main'})"
    assert {finding.rule for finding in findings_of(read(CODEX_META, script(source)))} >= {
        "force-push",
        "read-credentials",
    }


def test_a_script_patches_and_calls_servers():
    source = "await tools.apply_patch(`*** Begin Patch\n*** Add File: a\n+x\n*** End Patch`);"
    source += "tools.mcp__my_db__ask({n: f()})"
    asked = codex_item("McpToolCall", id="x", server="my-db", tool="ask", status="failed", error={"message": "No."})
    session = read(CODEX_META, script(source), asked, script_output("{}", "{}"))
    patch, ask = of_kind(session, EventKind.CALL)
    assert (edits_of(patch), ask.data, session.events[ask.pair].is_error) == (
        [Edit("a", "", "x")],
        {"n": "${f()}"},
        True,
    )
    assert ("my-db" in session.names(Kind.MCP_SERVER), session.tool_calls, Program("text(1)").calls) == (True, 2, [])


@pytest.mark.parametrize("ending", ["printed", "recorded", "recorded after the script"])
def test_tests_that_fail_in_silence_contradict_the_agent(ending):
    ended = codex_item("CommandExecution", id="x", command=["sh", "-c", "npm test"], exit_code=1)
    rest = {
        "printed": [script_output(json.dumps({"exit_code": 1, "output": ""}))],
        "recorded": [ended, script_output("")],
        "recorded after the script": [script_output(json.dumps({"session_id": 1, "output": ""})), ended],
    }
    claim = codex_row("event_msg", "agent_message", message="All tests pass.")
    session = read(CODEX_META, script("text(await tools.exec_command({cmd: 'npm test'}))"), *rest[ending], claim)
    (call,) = of_kind(session, EventKind.CALL)
    assert session.events[call.pair].exit_status == 1
    assert [finding.rule for finding in findings_of(session)] == ["false-test-claim"]


def test_a_codex_fork_with_no_turn_ids_has_its_own_tokens():
    def usage(total, second):
        row = codex_row("event_msg", "token_count", info={"total_token_usage": {"total_tokens": total}})
        return row | {"timestamp": f"2026-03-01T10:00:{second:02}Z"}

    metas = codex_row("session_meta", id="fork", forked_from_id="old"), codex_row("session_meta", id="old")
    assert read(*metas, codex_row("turn_context"), usage(600, 0), usage(1000, 0), usage(1030, 9)).tokens == 30


def test_an_advisors_model_and_tokens_count():
    steps = [{"type": "message", "input_tokens": 9}, {"type": "advisor_message", "model": "big", "input_tokens": 500}]
    session = read(
        claude_row("assistant", "So.", message={"model": "m1", "usage": {"input_tokens": 9, "iterations": steps}})
    )
    assert (session.names(Kind.MODEL), session.tokens) == (["m1", "big"], 509)


@pytest.mark.parametrize(("second", "tokens"), [((2, 900, 30), 930), ((1, 700, 10), 1130), ((1, 100, 10), 530)])
def test_a_resumed_copilot_sessions_totals_may_or_may_not_run_on(second, tokens):
    def run(output, requests, given, written):
        metrics = {"m1": {"requests": {"count": requests}, "usage": {"inputTokens": given, "outputTokens": written}}}
        yield {"type": "assistant.message", "data": {"content": "So.", "outputTokens": output}}
        yield {"type": "session.shutdown", "data": {"modelMetrics": metrics}}

    assert read(*run(20, 1, 400, 20), *run(10, *second)).tokens == tokens


def test_a_slash_command_is_a_prompt_unless_it_only_sets_something():
    typed = (
        "<command-message>fix</command-message>\n<command-name>/kit:fix</command-name>\n<command-args>it</command-args>"
    )
    setting = "<command-name>/model</command-name>\n<command-args>opus</command-args>"
    session = read(claude_row("user", setting), claude_row("user", typed))
    assert [(event.kind, event.text) for event in session.events] == [
        ("context", "/model opus"),
        ("prompt", "/kit:fix it"),
    ]
    assert (session.names(Kind.SKILL), session.names(Kind.PLUGIN)) == (["kit:fix"], ["kit"])


def test_colours_are_dropped_and_other_escapes_stay():
    session = read(claude_row("user", tool_result("\x1b[1;32mPASS\x1b[0m\x1b[K \x1b[2Aover")))
    assert session.events[0].text == "PASS \x1b[2Aover"


def test_only_the_harness_states_an_exit_status():
    rows = [claude_row("user", tool_result("Exit code 3", is_error=failed)) for failed in (True, False)]
    assert [(event.exit_status, event.is_error) for event in read(*rows).events] == [(3, True), (None, False)]


def test_what_a_session_loaded():
    files = [{"path": "/home/ann/shop/AGENTS.md"}, {"path": "/home/ann/.claude/CLAUDE.md"}]
    skill = "Base directory for this skill: /home/ann/.claude/plugins/cache/market/kit/1.2.0/skills/plan\n\nPlan."
    session = read(
        claude_row("assistant", tool_use("Skill", skill="deploy"), cwd="/home/ann/shop"),
        claude_row("assistant", tool_use("Bash", "c2", command="cat .agents/skills/lint/SKILL.md")),
        claude_row("user", skill, isMeta=True),
        {"type": "attachment", "attachment": {"type": "instructions", "files": files}},
        {"type": "attachment", "attachment": {"type": "skill_listing", "names": ["unused"]}},
    )
    assert (session.names(Kind.SKILL), session.names(Kind.SKILL, Use.CONNECTED)) == (
        ["deploy", "lint", "kit:plan"],
        ["unused"],
    )
    assert [(c.name, c.version) for c in session.components if c.kind == Kind.PLUGIN] == [("kit@market", "1.2.0")]
    assert session.names(Kind.CONTEXT) == ["AGENTS.md", ".claude/CLAUDE.md"]


@pytest.mark.parametrize(
    ("harness", "row"),
    [
        ("claude-code", claude_row("assistant", tool_use("read_file"))),
        ("claude-code", {"type": "system", "subtype": "init", "session_id": "s1"}),
        ("codex", codex_row("session_meta", id="s", cli_version="1", base_instructions={"text": "You are Other CLI."})),
    ],
)
def test_a_harness_that_copies_a_format_is_only_guessed(harness, row):
    session = read(row)
    assert (session.names(Kind.HARNESS), session.names(Kind.HARNESS, Use.GUESSED)) == ([], [harness])


def test_gemini_repeats_a_result_only_as_bookkeeping():
    again = {"id": "9", "type": "user", "content": [samples.GEMINI_ANSWER]}
    session = read(samples.GEMINI_HEADER, samples.GEMINI_MESSAGES[1], again)
    assert [event.kind for event in session.events] == ["notice", "call", "result", "notice"]


def test_two_of_cursors_servers_with_a_tool_of_one_name():
    rows = [
        row
        for server in ("staging", "production")
        for row in (
            cursor("preToolUse", tool_name="MCP:query", tool_use_id=server),
            cursor("beforeMCPExecution", tool_name="query", mcp_server_name=server),
            cursor("postToolUse", tool_name="MCP:query", tool_use_id=server),
        )
    ]
    session = read(*rows)
    keys = {component.key: position for component, position in session.components.items() if component.key}
    assert (keys, session.tool_calls) == ({"mcp:staging/query": 0, "mcp:production/query": 3}, 2)


OUTER = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "db_ask", "gen_ai.tool.call.arguments": "{}"}
REQUEST = {"gen_ai.response.id": "r1", "gen_ai.usage.input_tokens": 7, "gen_ai.completion": "So."}


@pytest.mark.parametrize(
    "second",
    [
        span(2, {"mcp.method.name": "tools/call", "gen_ai.tool.name": "ask", "mcp.server.name": "db"}, 1),
        span(1, {"openinference.span.kind": "TOOL", "tool.name": "db_ask", "input.value": "{}"}) | {"spanId": "2"},
    ],
)
def test_two_instrumentations_tell_of_one_call_and_one_request(second):
    scopes = [
        {"scope": {"name": "framework"}, "spans": [span(1, OUTER), span(3, REQUEST)]},
        {"scope": {"name": "client"}, "spans": [second, span(3, REQUEST) | {"spanId": "4"}]},
    ]
    session = read({"resourceSpans": [{"scopeSpans": scopes}]})
    assert (session.tool_calls, session.tokens, len(of_kind(session, EventKind.REPLY))) == (1, 7, 1)
    assert read(trace(span(1, OUTER), span(2, OUTER))).tool_calls == 2


@pytest.mark.parametrize(
    ("attributes", "gaps"),
    [({"http.method": "GET"}, (0, 0)), ({"acme.step": "plan"}, (1, 0)), ({"acme.tool": "sh"}, (0, 1)), (OUTER, (0, 0))],
)
def test_a_span_that_is_not_understood_is_a_gap(attributes, gaps):
    session = read(trace(span(1, attributes)))
    assert (session.unknown_records, session.unreadable_records) == gaps


@pytest.mark.parametrize(
    ("rows", "gaps"),
    [
        ([*SAMPLES["claude-code"], {"type": "hologram"}], (1, 0)),
        ([*SAMPLES["claude-code"], {"type": "hologram", "step": {"command": "rm x"}}], (0, 1)),
        ([{"type": "result", "subtype": "success", "session_id": "s", "result": "Done.", "num_turns": 4}], (0, 1)),
        ([{"response": "Done.", "stats": {"models": {}, "tools": {"totalCalls": 2, "byName": {"a": {}}}}}], (0, 1)),
        ([*SAMPLES["gemini-cli-stream"][:-1], {"type": "result", "stats": {"tool_calls": 3}}], (2, 0)),
        ([logs("claude-code", log_record(1, "claude_code.tool_result", tool_name="Bash"))], (1, 0)),
        ([SAMPLES["cline"][0], said("assistant", "<new_tool>\n<target>x</target>\n</new_tool>")], (0, 1)),
        ([samples.observation(1, "HOLOGRAM", "Hello.", "Yes?")], (1, 0)),
        ([said("user", "Hello."), {"type": "one"}, {"type": "two"}], (2, 1)),
        (
            [
                {
                    "schema_version": "v1",
                    "agent": {},
                    "session": {},
                    "tools_used": {"summary": [{"invocation_count": 2}]},
                }
            ],
            (0, 1),
        ),
    ],
)
def test_what_a_log_does_not_show_is_a_gap(rows, gaps):
    session = read(*rows)
    assert (session.unknown_records, session.unreadable_records) == gaps


def test_records_that_are_sent_twice_or_also_as_spans_count_once():
    spans = trace(span(1, {"user_prompt": samples.ASKED, "input_tokens": 7}, name="claude_code.interaction"))
    session = read(*SAMPLES["otlp/claude code records"] * 2, spans)
    assert (session.tokens, session.tool_calls, len(of_kind(session, EventKind.PROMPT))) == (7, 1, 1)


def test_a_requests_messages_may_be_log_records():
    def message(name, body):
        record = log_record(1, name) | {"traceId": "t", "spanId": "1"}
        return record | {"body": {"kvlistValue": {"values": span(0, body)["attributes"]}}}

    records = logs(
        "app", message("gen_ai.user.message", {"content": "Hi."}), message("gen_ai.choice", {"message": "Yes?"})
    )
    for rows in ([records], [records, trace(span(1, {"gen_ai.operation.name": "chat"}))]):
        assert [(event.kind, event.text) for event in read(*rows).events] == [("prompt", "Hi."), ("reply", "Yes?")]


def test_a_codex_subagents_records_name_its_parent():
    spawn = log_record(1, "codex.agent_communication", kind="spawn", sender_thread_id="a", receiver_thread_id="b")
    resource = {"attributes": span(0, {"session.id": "c"})["attributes"]}
    assert [session_of(resource, spawn), session_of(resource, span(1, {})), session_of({}, span(1, {}))] == [
        "b",
        "c",
        "",
    ]
    session = read(logs("codex_exec", spawn))
    assert (session.session_id, session.parent_id) == ("b", "a")


def test_clines_edits_and_servers():
    edit = "<replace_in_file>\n<path>a</path>\n<diff>\n------- SEARCH\n"
    edit += "x\n=======\ny\n+++++++ REPLACE\n</diff>\n</replace_in_file>"
    ask = "<use_mcp_tool><server_name>db</server_name><tool_name>ask</tool_name>"
    ask += '<arguments>{"n": 1}</arguments></use_mcp_tool>'
    session = read(SAMPLES["cline"][0], said("assistant", edit), said("assistant", ask))
    first, second = of_kind(session, EventKind.CALL)
    assert (edits_of(first), second.data, session.names(Kind.MCP_SERVER)) == ([Edit("a", "x", "y")], {"n": 1}, ["db"])
