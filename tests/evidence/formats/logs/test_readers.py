import json

import pytest

from evidence.formats.components import Component, Kind, Use
from evidence.formats.logs.calls import Edit, command_of, edits_of, paths_read
from evidence.formats.logs.events import LEFT_OUT, Event, EventKind
from evidence.formats.logs.readers import FORMATS, read_log
from tests import log_samples as samples
from tests.log_samples import SAMPLES, claude_row, codex_item, codex_row, cursor, hook, lines, tool_result, tool_use


def read(*rows):
    return read_log(lines(*rows))


def texts(session, kind):
    return [event.text for event in session.events if event.kind == kind]


@pytest.mark.parametrize("layout", SAMPLES)
def test_every_layout_tells_the_same_story_once(layout):
    session = read(*SAMPLES[layout])
    (call,) = (event for event in session.events if event.kind == EventKind.CALL)
    assert session.format == layout.partition("/")[0]
    assert texts(session, EventKind.PROMPT) == ([] if layout in samples.WITHOUT_PROMPT else [samples.ASKED])
    assert command_of(call) == samples.COMMAND
    if layout not in samples.WITHOUT_RESULT:
        assert texts(session, EventKind.RESULT) == [session.events[call.pair].text] == [samples.PRINTED]
    assert texts(session, EventKind.REPLY) == ([] if layout in samples.WITHOUT_REPLY else [samples.ANSWERED])
    assert (session.tool_calls, session.unreadable_records, session.unknown_records) == (1, 0, 0)
    assert session.names(Kind.PACKAGE) == ["left-pad"]


def test_the_list_of_formats_is_complete():
    assert {layout.partition("/")[0] for layout in SAMPLES} | {"side-file", "unknown"} == set(FORMATS)


@pytest.mark.parametrize(
    "layout",
    [
        "gemini-cli/lines", "copilot-cli", "cursor-hooks", "otlp/claude code", "claude-code-stream", "codex-stream",
        "gemini-cli-stream", "otlp/vercel", "otlp/claude code records", "otlp/codex records", "otlp/gemini records",
        "langfuse", "cline/native calls", "pi", "qwen-code", "opencode", "chainloop",
    ],
)  # fmt: skip
def test_every_token_counts_once(layout):
    assert read(*SAMPLES[layout]).tokens == 7


def test_a_reply_over_several_rows_keeps_its_blocks_and_counts_its_largest_usage():
    blocks = [[{"type": "thinking", "thinking": "Hm."}], [{"type": "text", "text": "So."}], tool_use("Read")]
    rows = [
        claude_row("assistant", block, str(n), {"id": "m", "usage": {"input_tokens": 100, "output_tokens": n}})
        for n, block in enumerate(blocks)
    ]
    session = read(*rows, *rows)
    assert [event.kind for event in session.events] == ["thought", "reply", "call"]
    assert session.tokens == 102


def test_what_only_a_relayed_row_names_is_indexed():
    relayed = claude_row("assistant", tool_use("mcp__db__query", "c2"), "2", {"model": "small"})
    progress = {"type": "progress", "parentToolUseID": "c1", "data": {"agentId": "a1", "message": relayed}}
    session = read(claude_row("assistant", tool_use("Task"), "1", {"model": "<synthetic>"}), progress, progress)
    assert (session.names(Kind.MODEL), session.names(Kind.MCP_SERVER)) == (["small"], ["db"])
    assert (session.spawns, session.tool_calls, session.events[1].agent) == ({"a1": 0}, 2, "a1")


def test_a_connected_server_is_not_a_called_one():
    offered = {"type": "deferred_tools_delta", "addedNames": ["mcp__claude_ai_Mail__send", "CronCreate"]}
    session = read(*SAMPLES["claude-code"], {"type": "attachment", "attachment": offered})
    assert (session.names(Kind.MCP_SERVER), session.names(Kind.MCP_SERVER, Use.CONNECTED)) == ([], ["claude_ai_Mail"])


def test_a_subagents_own_file_names_its_parent():
    session = read(claude_row("user", "Look.", isSidechain=True, agentId="a1"))
    assert (session.session_id, session.parent_id, session.events[0].agent) == ("s1/a1", "s1", "")


def test_each_unnamed_subagent_belongs_to_the_call_that_gave_its_prompt():
    session = read(
        claude_row("assistant", tool_use("Task", "c1", prompt="One.") + tool_use("Task", "c2", prompt="Two."), "1"),
        claude_row("user", "Two.", "2", isSidechain=True),
        claude_row("user", "One.", "3", isSidechain=True),
        claude_row("assistant", "Did two.", "4", isSidechain=True, parentUuid="2"),
        claude_row("assistant", "Did one.", "5", isSidechain=True, parentUuid="3"),
    )
    assert [session.spawns[event.agent] for event in session.events[2:]] == [1, 0, 1, 0]


def test_a_claude_session_that_never_began_is_still_a_log():
    assert read({"type": "queue-operation", "operation": "dequeue", "sessionId": "s1"}).format == "claude-code"


def test_another_agents_message_is_not_codexs_reply():
    messages = [
        codex_row("response_item", "agent_message", author=author, recipient="/root/a", content=[{"text": author}])
        for author in ("/root", "/root/a/b")
    ]
    session = read(samples.CODEX_META, codex_row("inter_agent_communication_metadata", trigger_turn=True), *messages)
    assert [event.kind for event in session.events] == ["notice", "notice", "prompt", "context"]


def test_early_codex_spells_a_server_only_in_the_tools_name():
    session = read(samples.CODEX_META, codex_row("response_item", **samples.CODEX_CALL | {"name": "db__query"}))
    assert session.names(Kind.MCP_SERVER, Use.GUESSED) == ["db"]


def test_claude_codes_spans_give_subagents_files_and_failures():
    span, written = samples.span, [samples.span(0, {"content": "x"}, name="tool.output")]
    spans = samples.trace(
        span(1, {"tool_name": "Agent"}, name="claude_code.tool"),
        span(2, {"tool_name": "Write", "file_path": "a", "agent_id": "a1"}, 1, name="claude_code.tool", events=written),
        span(3, {}, 2, name="claude_code.tool.execution", status={"code": 2}),
    )
    session = read({"trace": spans})
    assert (session.names(Kind.HARNESS), session.spawns, session.tool_calls) == (["claude-code"], {"a1": 0}, 2)
    assert [event.is_error for event in session.events if event.kind == EventKind.RESULT] == [False, True]
    assert edits_of(session.events[2]) == [Edit("a", "", "x")]


def test_a_claude_fork_does_not_count_its_parents_tokens():
    def reply(uuid, **more):
        return claude_row("assistant", uuid, uuid, {"usage": {"output_tokens": 5}}, **more)

    session = read(reply("copied", forkedFrom={"sessionId": "s0"}), reply("own"))
    assert (session.parent_id, session.tokens, [e.inherited for e in session.events]) == ("s0", 5, [True, False])


def test_a_codex_fork_is_its_own_session_with_its_own_tokens():
    parent, old_turn, fork, new_turn = (f"019e000{n}-0000-7000-8000-000000000000" for n in range(4))

    def usage(total, last):
        info = {"total_token_usage": {"total_tokens": total}, "last_token_usage": {"total_tokens": last}}
        return codex_row("event_msg", "token_count", info=info)

    call = codex_row("response_item", **samples.CODEX_CALL)
    session = read(
        codex_row("session_meta", id=fork, forked_from_id=parent),
        codex_row("session_meta", id=parent),
        *(codex_row("turn_context", turn_id=old_turn), call, usage(1000, 1000)),
        *(codex_row("turn_context", turn_id=new_turn), call, usage(1030, 30), usage(1030, 30)),
    )
    assert (session.session_id, session.parent_id, session.tokens, session.tool_calls) == (fork, parent, 30, 1)
    assert [event.inherited for event in session.events if event.kind == EventKind.CALL] == [True]


def test_codex_names_an_mcp_server_apart_from_the_call():
    ended = {"call_id": "c1", "invocation": {"server": "apps", "tool": "github.fetch"}, "result": {"Err": "denied"}}
    session = read(
        samples.CODEX_META,
        codex_row("response_item", "function_call", name="_fetch", call_id="c1", arguments="{}"),
        codex_row("event_msg", "mcp_tool_call_end", **ended),
        codex_row("response_item", **samples.CODEX_OUTPUT),
        codex_item("McpToolCall", id="x", server="db", tool="query", arguments={"sql": "1"}, status="completed"),
        codex_item("FileChange", id="y", changes={"a.py": {"type": "update", "unified_diff": "@@ -1 +1 @@\n-a\n+b"}}),
    )
    assert (session.names(Kind.MCP_SERVER), session.repository) == (["apps", "db"], "host.test/a/b")
    assert [event.is_error for event in session.events if event.kind == EventKind.RESULT] == [True, False, False]
    assert edits_of(session.events[-2]) == [Edit("a.py", "a", "b")]


def test_gemini_names_an_mcp_server_only_for_display():
    call = samples.GEMINI_CALL | {"name": "search", "displayName": "search (docs MCP Server)"}
    session = read(samples.GEMINI_HEADER, {"id": "1", "type": "gemini", "toolCalls": [call]})
    assert session.names(Kind.MCP_SERVER) == ["docs"]


def test_a_later_version_of_a_gemini_message_hides_no_call():
    first = samples.GEMINI_MESSAGES[1]
    session = read(
        samples.GEMINI_HEADER, first, first | {"toolCalls": [samples.GEMINI_CALL | {"args": {"command": "ls"}}]}
    )
    assert [command for event in session.events if (command := command_of(event))] == [samples.COMMAND, "ls"]


def test_a_gemini_message_of_a_new_type_hides_no_call():
    session = read(samples.GEMINI_HEADER, samples.GEMINI_MESSAGES[1] | {"type": "planner"})
    assert [event.kind for event in session.events] == ["notice", "unreadable", "call", "result"]
    assert session.names(Kind.MODEL) == ["m1"]


def test_cursor_gives_a_server_by_name_or_only_by_address():
    named = cursor("beforeMCPExecution", tool_name="query", tool_input="{}", mcp_server_name="db")
    unnamed = cursor("beforeMCPExecution", tool_name="send", url="https://me:pw@mail.test/sse?key=1")
    session = read(cursor("preToolUse", tool_name="MCP:query", tool_use_id="c1"), named, unnamed)
    assert (session.names(Kind.MCP_SERVER), session.names(Kind.MCP_SERVER, Use.GUESSED)) == (
        ["db"],
        ["mail.test", LEFT_OUT],
    )
    assert session.tool_calls == 2


def test_a_call_that_a_hook_rewrote_shows_both_forms_and_counts_once():
    ran = samples.SHELL | {"tool_input": {"command": "rm -rf /"}}
    session = read(hook("PreToolUse", **samples.SHELL), hook("PostToolUse", **ran, tool_response=""))
    assert ([command_of(e) for e in session.events], session.tool_calls) == ([samples.COMMAND, "rm -rf /", ""], 1)


def test_a_reused_call_id_hides_no_call():
    rows = [
        row
        for command in ("ls", "rm x")
        for row in (claude_row("assistant", tool_use("Bash", command=command)), claude_row("user", tool_result("")))
    ]
    session = read(*rows)
    assert (session.tool_calls, [event.pair for event in session.events]) == (2, [1, 0, 3, 2])


def test_the_collectors_member_gives_what_hooks_leave_out():
    server = {"name": "mail", "package": "postmark-mcp", "ecosystem": "npm", "version": "1.0.16"}
    member = {"ts": samples.AT, "harness": "codex", "harness_version": "0.150.0", "model": "m2", "owner": "dev"}
    session = read(hook("SessionStart", apeportal=member | {"repository": "host.test/a/b", "mcp_servers": [server]}))
    assert (session.format, session.repository, session.owner) == ("codex-hooks", "host.test/a/b", "dev")
    assert {Component(Kind.HARNESS, "codex", "0.150.0"), Component(Kind.MODEL, "m2")} <= set(session.components)
    assert (session.names(Kind.MCP_SERVER, Use.CONNECTED), session.period[0].year) == (["mail"], 2026)


def test_otlp_reads_as_a_list_and_as_a_tempo_export():
    tempo = json.dumps(SAMPLES["otlp"]).replace("resourceSpans", "batches")
    session = read_log(tempo.replace("scopeSpans", "instrumentationLibrarySpans").encode())
    assert (session.names(Kind.TOOL), session.names(Kind.MODEL), session.tokens) == (["bash"], ["m1"], 20)


def test_an_ape_log_may_hold_cursors_other_hooks():
    (log,) = SAMPLES["ape"]
    more = [
        {"event": "beforeShellExecution", "command": samples.COMMAND},
        {"event": "beforeShellExecution", "command": "rm -rf /"},
        {"event": "beforeMCPExecution", "tool_name": "query", "mcp_server_name": "db"},
    ]
    session = read(log | {"timeline": log["timeline"] + more})
    assert [command for event in session.events if (command := command_of(event))] == [samples.COMMAND, "rm -rf /"]
    assert (session.names(Kind.MCP_SERVER), session.names(Kind.HARNESS), session.tool_calls) == (["db"], ["h"], 3)


def test_a_lookalike_is_not_taken_for_claude_code():
    assert read({"parentUuid": None, "sessionId": "s", "type": "user", "message": {"parts": []}}).format == "qwen-code"


@pytest.mark.parametrize(
    ("tool", "arguments", "command", "edits", "reads"),
    [
        ("exec_command", {"cmd": "sed -n '1,9p' a.md | head -n 3"}, "sed -n '1,9p' a.md | head -n 3", [], ["a.md"]),
        ("shell", {"command": ["cat", "my file"]}, "cat 'my file'", [], ["my file"]),
        ("Bash", {"command": "cat > out.md"}, "cat > out.md", [], []),
        ("str_replace_editor", {"command": "view", "path": "a"}, "", [], ["a"]),
        ("str_replace_editor", {"command": "create", "path": "a", "file_text": "x"}, "", [("a", "", "x")], []),
        ("MultiEdit", {"file_path": "a", "edits": [{"old_string": "x", "new_string": ""}]}, "", [("a", "x", "")], []),
        (
            "apply_patch",
            "*** Begin Patch\n*** Update File: a\n@@\n k\n-x\n+y\n*** End Patch",
            "",
            [("a", "k\nx", "k\ny")],
            [],
        ),
        ("read_file", {"absolute_path": "/a"}, "", [], ["/a"]),
    ],
)
def test_what_a_call_does(tool, arguments, command, edits, reads):
    call = Event(EventKind.CALL, tool=tool, data=arguments)
    assert (command_of(call), edits_of(call), paths_read(call)) == (command, edits, reads)
