"""The runs of tests in a log, however the project starts them, and how each ended."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from apeportal.core.memo import remembered
from evidence.findings.tool_calls import ToolCall
from evidence.formats.shell import Step
from evidence.formats.values import mapping

RUNNER = re.compile(
    r"(?<![a-z])(?:py\.?test|unittest|tests?|specs?|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|nextest|bats|playwright"
    r"|cypress|gotestsum|e2e|check|checks|verify|ci|ava|busted|prove)(?![a-z])"
    r"|^npm t$|^mvnw? (?:\S{1,60} ){0,6}package\b|^gradlew? (?:\S{1,60} ){0,6}build\b"
)
RUNNER_TOOL = re.compile(r"run_?tests?|test_?run", re.IGNORECASE)
# What these print was written before: it is no outcome.
PRINTERS = {
    "", "awk", "cat", "cd", "cp", "diff", "echo", "export", "find", "git", "grep", "head", "ls", "mkdir", "mv", "nl",
    "printf", "rg", "rm", "sed", "sort", "tail", "tee", "test", "touch", "true", "wc", "which", "chmod",
    "du", "file", "for", "jq", "sqlite3", "stat", "tree",
}  # fmt: skip
NO_RUN = re.compile(
    r"^(?:npm ci|pip3?|cargo (?:check|build)|go (?:vet|build)|curl|wget|rsync|scp|ssh|gh(?! pr checks))\b"
    r"| (?:install|--collect-only|--version|--help|--no-run|-DskipTests|-x test)(?: |$)"
    r"|\b(?:mypy|black|ruff|flake8|isort|py_compile|gofmt|eslint|prettier|biome|tsc|golangci-lint|rubocop|clippy)\b"
)
COMMIT_SUBJECT = re.compile(r"^\[[^\]\n]{1,200} [0-9a-f]{7,40}\] .*", re.MULTILINE)
COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
# What task runners and Compose put before each line of a program's output.
PREFIX = re.compile(
    r"^(?:[\w@/-]{1,60}:[\w:-]{1,40}: |[\w-]{1,60}-\d{1,3} {1,40}\| |\[(?:info|error)\] )", re.MULTILINE
)
# A runner's own verdicts. Tests print what they like, so words such as "failed" count only in these places.
COUNT_OPENING = r"^[ \t=#✔✓✖×]{0,80}+(?:(?i:tests?|specs?|test result|test suites|test files|summary)\b[^\d\n]{0,20}+)?"
OTHER_COUNTS = r"(?:\d{1,7} [a-z]{3,12}(?: run)?[,;:| ]{1,3}){0,4}"
FAILED = re.compile(
    rf"{COUNT_OPENING}{OTHER_COUNTS}[1-9]\d{{0,6}} (?:tests? )?(?:failed|failing|fail\b|failures?|errors?(?:,| in\b))"
    r"|^ {0,8}(?:--- )?FAIL(?:ED|URES)?\b|^not ok |^[#ℹ] fail [1-9]|test result: FAILED|^Failed! |^Failures:$"
    r"|Tests run: \d{1,7}, Failures: (?:[1-9]|0, Errors: [1-9])|^\d{1,7} tests completed, [1-9]|^> Task \S{1,99} FAILED"
    r"|^error(?:\[E\d{4}\]|: could not compile)|\d assertions, 0 failures, [1-9]|^AssertionError\b"
    r"|^\[  FAILED  \]|tests?, with [1-9]\d{0,6} failures?|% tests passed, [1-9]|: Some tests failed|\d TESTS? FAILED"
    r"|^\d{1,7} success(?:es)? / [1-9]",
    re.MULTILINE,
)
PASSED = re.compile(
    rf"{COUNT_OPENING}{OTHER_COUNTS}(?:[1-9]\d{{0,6}} (?:tests? )?(?:passed|passing|pass)\b|(?<=[,;] )0 failures)"
    r"|^ok\s|^OK\b|^ {0,8}(?:--- )?PASS(?:ED)?\b|^[#ℹ] pass [1-9]|^Passed! |Tests run: [1-9]|^DONE [1-9]\d{0,6} tests"
    r"|^\[[\w:-]{1,40}\] (?:ok\s|PASS\b)|(?i:\btests? (?:pass(?:ed)?|ok)\b)|^> Task \S{0,99}:test$"
    r"|^\[  PASSED  \]|tests?, with 0 failures|^All tests successful|^[1-9]\d{0,6} success(?:es)? / 0 failures",
    re.MULTILINE,
)
NOT_RUN = re.compile(
    r"command not found|No module named|no tests ran|No tests found|[Mm]issing script|^Ran 0 tests|^0 examples"
    r"|^=* ?\d{1,6} (?:skipped|deselected) in |^(?:Process exited with code|Exit code:?) [1-9]"
    r"|^make\S{0,5} \*\*\* |^npm (?:ERR!|error) |BUILD FAIL|^Segmentation fault",
    re.MULTILINE,
)
# How a harness says that a command goes on, and the arguments by which a later call asks for its output.
JOB = re.compile(r"(?:Process running with session ID|Command running in background with ID:) (\w{1,40})")
JOB_ARGUMENTS = ("session_id", "task_id", "bash_id")
END_OF_OUTPUT = 20_000


class Run(NamedTuple):
    event: int
    command: str
    # None where the log does not say.
    passed: bool | None


def starts_tests(step: Step) -> bool:
    line = step.line[:300]
    return step.program not in PRINTERS and bool(RUNNER.search(line)) and not NO_RUN.search(line)


def _only_prints(step: Step) -> bool:
    """A commit's or a push's hooks may run the tests."""
    return step.program in PRINTERS and not (step.program == "git" and step.operands[:1] in (["commit"], ["push"]))


def verdict_in(output: str) -> bool | None:
    """What a test runner's summary in this text says, if there is one."""
    # Looking for a word is far cheaper than the patterns.
    likely = "\n".join(filter(_may_be_verdict, COLOUR.sub("", output[-END_OF_OUTPUT:]).split("\n")))
    lines = PREFIX.sub("", likely).splitlines()
    summary = "\n".join(line for line in lines if len(line) < 300 and _may_be_verdict(line))
    return False if FAILED.search(summary) else True if PASSED.search(summary) else None


def _may_be_verdict(line: str) -> bool:
    line = line.lower()
    return "pass" in line or "fail" in line or "ok" in line or "test" in line or "error" in line


def _job_started(call: ToolCall) -> str:
    found = call.command and call.result and JOB.search(call.result.text[:300])
    return found[1] if found else ""


def _job_polled(call: ToolCall) -> str:
    arguments = mapping(call.event.data)
    return next((str(arguments[name]) for name in JOB_ARGUMENTS if isinstance(arguments.get(name), str | int)), "")


@remembered
def _run_of(call: ToolCall) -> Run | None:
    command = call.command or call.code or call.event.tool
    is_named = any(map(starts_tests, call.steps)) if call.steps else bool(RUNNER_TOOL.search(call.event.tool))
    if not call.result:
        return Run(call.position, command, None) if is_named else None
    only_prints = all(map(_only_prints, call.steps)) if call.steps else not call.is_poll
    if only_prints and not is_named and not call.code:
        return None
    verdict = verdict_in(COMMIT_SUBJECT.sub("", call.result.text[-END_OF_OUTPUT:]))
    if not is_named:
        return None if verdict is None else Run(call.position, command, verdict)
    if verdict is None and _job_started(call):
        return Run(call.position, command, None)
    # The status is the last program's, which may be a linter that ran after the tests had passed.
    programs = [step for step in call.steps if step.program not in PRINTERS]
    is_own_status = not programs or starts_tests(programs[-1])
    if verdict is None:
        verdict = not call.result.is_error and not NOT_RUN.search(call.result.text[-END_OF_OUTPUT:])
    elif call.result.is_error and is_own_status and call.steps[-1:] == programs[-1:]:
        verdict = False
    return Run(call.position, command, verdict)


def runs_of(calls: Iterable[ToolCall]) -> list[Run]:
    """A call is a run if it names a test runner, or if it starts a program that prints a runner's summary."""
    runs = []
    commands: dict[str, str] = {}
    for call in calls:
        if job := _job_started(call):
            commands[job] = call.command
        if not call.was_refused and (run := _run_of(call)):
            runs.append(run._replace(command=commands.get(_job_polled(call), run.command)))
    return runs
