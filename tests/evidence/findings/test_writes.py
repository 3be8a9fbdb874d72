import pytest

from evidence.findings.test_runs import runs_of
from evidence.findings.tool_calls import tool_calls_of
from evidence.findings.writes import writes_of
from evidence.formats.logs.readers import read_log
from tests.evidence.findings.sessions import begin, found

PATCH = """*** Begin Patch
*** Add File: a
+1
*** Update File: b
*** Move to: c
@@
 0
-1
+2
*** Delete File: d
*** End Patch"""


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Write", {"file_path": "/workspace/a", "content": "1"}, [("write", "a", "", "1", "")]),
        ("Edit", {"file_path": "/etc/a", "old_string": "1", "new_string": "2"}, [("edit", "/etc/a", "1", "2", "")]),
        ("Delete", {"path": "a"}, [("delete", "a", "", "", "")]),
        (
            "apply_patch",
            {"input": PATCH},
            [
                ("write", "a", "", "1", ""),
                ("edit", "b", "0\n1", "0\n2", ""),
                ("delete", "d", "", "", ""),
                ("move", "c", "", "", "b"),
            ],
        ),
        ("Bash", {"command": "cd s && cat > a <<E\n1\nE"}, [("write", "s/a", "", "1\n", "")]),
        (
            "Bash",
            {"command": "echo 1 | tee -a a; make > b 2>/dev/null"},
            [("append", "a", "", "1", ""), ("touch", "b", "", "", "")],
        ),
        (
            "Bash",
            {"command": "sed -i -e 's/a\\.b/c/g' -e '/x/d' f"},
            [("edit", "f", "a.b", "c", ""), ("edit", "f", "x", "", "")],
        ),
        (
            "Bash",
            {"command": "git mv a.py s/ && cp b c"},
            [("move", "s/a.py", "", "", "a.py"), ("touch", "c", "", "", "b")],
        ),
        ("Bash", {"command": "git apply <<E\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-1\n+2\nE"}, [("edit", "f", "1", "2", "")]),
    ],
)
def test_writes(tool, arguments, expected):
    writes = writes_of(tool_calls_of(read_log(begin().call(tool, arguments).data)))
    assert [(write.kind, write.path, write.old, write.new, write.origin) for write in writes] == expected


def failed(tool, arguments, output):
    run = begin().event("preToolUse", tool_name=tool, tool_use_id="x", tool_input=arguments)
    return run.event("postToolUseFailure", tool_use_id="x", error=output)


def test_an_edit_that_was_refused_changes_no_content():
    edit = {"file_path": "Jenkinsfile", "old_string": "a", "new_string": "b"}
    assert found(failed("Edit", edit, "No such string")) == []


@pytest.mark.parametrize(
    ("command", "output", "has_failed", "expected"),
    [
        ("npm test", "", False, [True]),
        ("npm test", "", True, [False]),
        ("npm test | tail -3", "  3 passing\n  1 failing", False, [False]),
        ("npm test && npm run lint", "  3 passing\nlint exited with 1", True, [True]),
        ("bun run t", "[sync] 2 failed uploads\n 12 pass\n 0 fail", False, [True]),
        ("node run.js", "ℹ pass 3\nℹ fail 1", False, [False]),
        ("./x", "\x1b[32m4 passed\x1b[0m in 1s", False, [True]),
        ("dotnet test", "Failed!  - Failed: 1, Passed: 3", False, [False]),
        ("./gradlew build", "> Task :test\nBUILD SUCCESSFUL in 4s", False, [True]),
        ("bin/rails t", "4 runs, 9 assertions, 0 failures, 0 errors, 0 skips", False, [True]),
        ("bin/rails t", "4 runs, 9 assertions, 0 failures, 1 errors, 0 skips", False, [False]),
        ("cat old.log", "4 passed", False, []),
        ("make", "cc -o a a.c", False, []),
        ("gh pr create --title 'Fix CI' --body 'Test plan: none'", "https://example.com/pull/1", False, []),
        ("gh pr checks 1", "", False, [True]),
        ("ssh -i ~/.ssh/ci-key staging 'docker ps'", "Up 2 hours", False, []),
        ("ssh -i ~/.ssh/ci-key staging 'npm test'", "", True, [False]),
        ("curl localhost/check; tree e2e; for file in tests/*; do wc $file; done", "3", False, []),
        ("rtk git status src/a.test.ts", "clean", False, []),
        ("git commit -m 'Add VAT'", " 12 pass\n 0 fail\n[main 1a2b3c4] Add VAT", False, [True]),
        ("git commit -m 'Make tests pass'", "[main 1a2b3c4] Make tests pass", False, []),
        ("rtk test bun run test", "", True, [False]),
    ],
)
def test_runs(command, output, has_failed, expected):
    run = failed("Bash", {"command": command}, output) if has_failed else begin().shell(command, output)
    assert [one.passed for one in runs_of(tool_calls_of(read_log(run.data)))] == expected


@pytest.mark.parametrize(
    ("started", "tool", "arguments"),
    [
        ("Wall time: 1 seconds\nProcess running with session ID 51\nOutput:\n", "write_stdin", {"session_id": 51}),
        ("Command running in background with ID: b35. Output is in a file.", "TaskOutput", {"task_id": "b35"}),
    ],
)
def test_a_run_in_the_background_has_no_outcome_until_its_output_is_read(started, tool, arguments):
    run = begin().shell("make test", started).call(tool, arguments, "1 failed, 3 passed in 9s")
    runs = runs_of(tool_calls_of(read_log(run.data)))
    assert [(one.command, one.passed) for one in runs] == [("make test", None), ("make test", False)]
