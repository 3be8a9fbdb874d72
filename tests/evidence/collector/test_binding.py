import re
import subprocess
import time

import pytest

from evidence.collector import git
from evidence.collector.attribution import SCREENED_TAIL
from evidence.collector.bindings import bound_logs, own_ref
from evidence.collector.state import State
from evidence.formats.logs.readers import read_log

LINE = "total = round(price * rate, 2)"


@pytest.fixture
def work(laptop, monkeypatch):
    """Commits and binds in this process. `later` dates a commit safely after the edits made so far."""
    monkeypatch.setattr(State, "start", lambda *_: None)
    laptop.install()
    (laptop.tree / ".git/hooks/post-commit").unlink()

    def commit(files, *options, later=False):
        dated = {"GIT_AUTHOR_DATE": f"{int(time.time()) + 5} +0000"} if later else {}
        laptop.commit(files, f"Change {files}", *options, **dated)
        laptop.run("hook", "bind")
        return sessions_of(laptop)

    return commit


def sessions_of(laptop, revision="HEAD"):
    laptop.run("hook", "send")
    logs = bound_logs([commit := git.commit_at(revision)])[commit.id]
    return sorted({read_log(laptop.uploaded()[log.sha256]).session_id for log in logs})


def shell(laptop, session, command, **fields):
    laptop.event("PreToolUse", session, tool_name="Bash", tool_input={"command": command}, **fields)


def test_attesting_to_another_registry_brings_the_bound_logs_there(laptop, work, capsys):
    laptop.edit("a.py", LINE)
    assert work({"a.py": LINE}) == ["s1"]
    bound = laptop.uploaded()
    laptop.edit("b.py", "later = True")

    laptop.store = laptop.folder / "second"
    answer = laptop.attest()
    assert {digest: laptop.uploaded()[digest] for digest in answer["logs"]} == bound
    assert "another registry" not in capsys.readouterr().err

    next(laptop.state.folder.glob("sessions/*/*.jsonl")).unlink()
    laptop.store = laptop.folder / "third"
    assert laptop.attest()["logs"] == list(bound)
    assert "went to another registry" in capsys.readouterr().err


def test_sessions_that_wrote_named_or_committed_the_files_are_bound_with_their_subagents(laptop, work):
    laptop.edit(str(laptop.tree / "src/größe.py"), session="wrote")
    laptop.event("Stop", "child", parent_conversation_id="wrote")
    shell(laptop, "sed", "sed -i s/a/b/ src/größe.py")
    shell(laptop, "committed", "git add -A && git commit -m x")
    shell(laptop, "only-read", "cat src/größe.py")
    laptop.edit("other.py", session="other-file")
    laptop.edit("/elsewhere/src/größe.py", session="other-tree")
    assert work({"src/größe.py": "1"}) == ["child", "committed", "sed", "wrote"]


def test_a_long_session_is_bound_for_early_work_as_for_its_latest(laptop, work):
    laptop.edit("a.py", session="early")
    for session in ("early", "late", "other"):
        laptop.edit("b.py", "# not a.py\n" * (SCREENED_TAIL // 5), session=session)
        laptop.edit("c.py", session=session)
    laptop.edit("a.py", session="late")
    laptop.event("Stop", "child", parent_conversation_id="late")
    assert work({"a.py": "1"}) == ["child", "early", "late"]


@pytest.mark.parametrize("script", ["echo 2 > src/a.py", "rm src/a.py"])
def test_a_session_whose_script_changed_the_files_is_bound(laptop, work, script):
    work({"src/a.py": "1"})
    for session, command in {"before": "true", "script": script, "after": "true"}.items():
        call = {"tool_name": "Bash", "tool_input": {"command": "make all"}, "tool_use_id": session}
        laptop.event("PreToolUse", session, **call)
        subprocess.run(["sh", "-c", f"sleep 0.02; {command}; sleep 0.02"], check=True)  # file times are coarse
        laptop.event("PostToolUse", session, **call, tool_response="")
    laptop.git("commit", "-qam", "By a person")
    laptop.run("hook", "bind")
    assert sessions_of(laptop) == ["script"]


def test_a_session_is_not_cited_again_unless_more_of_its_lines_are_committed(laptop, work):
    laptop.edit("a.py", f"first = 'part of the change'\n{LINE}")
    assert work({"a.py": "first = 'part of the change'\n"}, later=True) == ["s1"]
    assert work({"a.py": "typed = 'by a person, afterwards'\n"}) == []
    assert work({"a.py": f"{LINE}\n"}) == ["s1"]


def test_a_colleagues_commit_does_not_hide_an_uncommitted_edit(laptop, work):
    laptop.edit("a.py")
    laptop.commit({"a.py": "theirs"}, "Theirs", "--author=C <c@example.com>", f"--date={int(time.time()) + 5} +0000")
    assert work({"a.py": "x = 1"}) == ["s1"]


def test_bindings_follow_an_amend_a_squash_and_a_cherry_pick(laptop, work, monkeypatch):
    work({"src/base": "0"})
    monkeypatch.chdir(laptop.tree / "src")
    laptop.git("switch", "-qc", "feature")
    for name in "ab":
        laptop.edit(f"{name}.py", session=name)
        work({f"{name}.py": "1"})
    laptop.git("switch", "-qc", "picked", "main")
    laptop.git("cherry-pick", "feature")
    assert sessions_of(laptop) == ["b"]
    laptop.git("switch", "-q", "feature")
    laptop.git("commit", "-q", "--amend", "-m", "Reworded")
    laptop.git("rebase", "-i", "main", GIT_SEQUENCE_EDITOR="sed -i 2s/pick/fixup/")
    assert (laptop.git("rev-list", "--count", "main.."), sessions_of(laptop)) == ("1", ["a", "b"])


def test_a_session_that_resolves_a_rebase_conflict_is_added(laptop, work):
    work({"a.py": "0"})
    laptop.git("switch", "-qc", "feature")
    laptop.edit("a.py", session="wrote")
    work({"a.py": "ours"})
    laptop.git("switch", "-q", "main")
    laptop.commit({"a.py": "theirs"}, "Theirs", "--author=C <c@example.com>")
    laptop.install()
    assert subprocess.run(["git", "rebase", "main", "feature"], capture_output=True).returncode == 1
    laptop.edit("a.py", session="resolved")
    (laptop.tree / "a.py").write_text("both")
    laptop.git("add", "a.py")
    laptop.git("rebase", "--continue", GIT_EDITOR="true")
    assert sessions_of(laptop) == ["resolved", "wrote"]


def test_from_range_cites_the_logs_of_the_commits_that_a_squash_replaces(laptop, work):
    work({"base": "0"})
    base = laptop.git("rev-parse", "HEAD")
    laptop.git("switch", "-qc", "feature")
    for name in "ab":
        laptop.edit(f"{name}.py", session=name)
        work({f"{name}.py": "1"})
    work({"by-hand": "1"})
    laptop.git("switch", "-q", "main")
    laptop.run("hook", "uninstall")
    laptop.git("merge", "-q", "--squash", "feature")
    laptop.git("commit", "-qm", "Squashed\n\nCo-authored-by: Claude <noreply@anthropic.com>")
    assert laptop.attest("--or-no-agent")["type"] == "code-development"
    claims = laptop.claims(laptop.attest("--from-range", f"{base}..feature"))
    assert sorted(read_log(laptop.uploaded()[log.sha256]).session_id for log in claims.logs) == ["a", "b"]
    assert (claims.subjects[0].value, claims.base_commit.value) == (laptop.git("rev-parse", "main"), base)
    assert claims.custom["sourceCommits"] == laptop.git("rev-list", "--reverse", f"{base}..feature").split()


def test_a_person_who_edits_what_the_agent_has_just_committed_is_not_bound(laptop, work):
    time.sleep(1.05 - time.time() % 1)  # so that the agent's calls are in the second of its commit
    laptop.edit("a.py")
    shell(laptop, "s1", "git add a.py && git commit -m x")
    assert work({"a.py": "1"}) == ["s1"]
    laptop.event("Stop")
    later = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{int(time.time()) + 10} +0000")
    laptop.commit({"a.py": "2"}, "By hand", **later)
    assert laptop.run("hook", "bind")["logs"] == []


def test_a_call_that_cursor_logs_only_afterwards_is_bound(laptop, work):
    earlier = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{int(time.time()) - 2} +0000")
    call = {"tool_name": "Shell", "tool_input": {"command": "make b.py"}, "tool_output": "", "duration": 60_000}
    laptop.commit({"b.py": "1"}, **earlier)
    laptop.event("postToolUse", "c1", "cursor", cursor_version="3", **call)
    laptop.run("hook", "bind")
    assert sessions_of(laptop) == ["c1"]


def test_a_push_binds_what_the_commit_hook_missed_from_any_folder(laptop, work, monkeypatch):
    laptop.git("init", "-q", "--bare", remote := laptop.folder / "remote")
    laptop.edit("src/a.py")
    laptop.commit({"src/a.py": "1"})
    laptop.commit({"b.py": "1"})
    monkeypatch.chdir(laptop.tree / "src")
    laptop.run("hook", "pre-push", remote)
    assert (sessions_of(laptop, "HEAD~"), sessions_of(laptop)) == (["s1"], [])
    assert "refs/notes/apeportal/" in laptop.git("ls-remote", remote)


def test_a_damaged_note_is_an_error_and_not_an_absence(laptop):
    laptop.commit({"a": "1"})
    laptop.git("notes", "--ref=refs/notes/apeportal/other", "add", "-m", '{"change": "x", "log": {}}')
    assert "cannot be read" in laptop.attest("--or-no-agent", status=2)["error"]


def test_a_note_cannot_get_another_files_place_signed(laptop, work):
    laptop.edit("a.py")
    work({"a.py": "1"})
    note = laptop.git("notes", ref := f"--ref={own_ref()}", "show")
    laptop.git("notes", ref, "add", "-fm", re.sub('"uri":"[^"]*"', '"uri":"bystander.json"', note))
    assert "named by its digest" in laptop.attest(status=2)["error"]


def test_doctor_names_the_first_broken_link(laptop, monkeypatch):
    monkeypatch.setattr(State, "start", lambda *_: None)

    def broken():
        return laptop.run("doctor", status=1)["broken"]

    laptop.git("init", "-q", "--bare", remote := laptop.folder / "remote")
    laptop.git("remote", "set-url", "origin", remote)
    assert broken() == "repository"
    laptop.install()
    (laptop.home / ".claude/settings.json").write_text("{}")
    assert broken() == "harnesses"
    laptop.install()
    (laptop.tree / ".git/hooks/post-commit").unlink()
    assert broken() == "git hooks"
    laptop.edit("a.py")
    laptop.commit({"a.py": "1"})
    laptop.install()
    assert broken() == "binding"
    laptop.run("hook", "bind")
    assert broken() == "upload"
    laptop.run("hook", "send")
    laptop.git("push", "--no-verify", "origin", "main")
    assert broken() == "push"
    laptop.run("hook", "pre-push", "origin")
    assert laptop.run("doctor")["broken"] is None
    assert "https://" in laptop.run("doctor", "--url", "localhost:8250", status=1)["links"][-1]["message"]
    monkeypatch.setenv("APEPORTAL_SIGNING_KEY", "here")
    assert broken() == "signing"
