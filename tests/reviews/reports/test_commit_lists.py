import io
import os
import subprocess
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xlsxwriter import Workbook

from apeportal.errors import Invalid, Refusal
from reviews.reports.commit_lists import read_commit_list

A, B = "a1" * 20, "0123456789" * 4
MARCH_25, APRIL_3 = datetime(2026, 3, 25, tzinfo=UTC), datetime(2026, 4, 3, tzinfo=UTC)


def read(text, order="", encoding="utf-8"):
    return [(entry.id, entry.at) for entry in read_commit_list(text.encode(encoding), order)]


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    folder, when = tmp_path_factory.mktemp("repository"), "2026-03-25T02:00:00+02:00"
    people = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in
              (("NAME", "Jürgen"), ("EMAIL", "j@example.com"), ("DATE", when))}  # fmt: skip

    def run(*words):
        return subprocess.check_output(["git", *words], cwd=folder, env=os.environ | people)

    run("init", "-q", "-b", "main")
    run("commit", "--allow-empty", "-m", f"First, with a comma\n\ncommit {A}\nDate: never")
    run("checkout", "-qb", "side")
    (folder / "deadbeef").write_text("commit cafebabe\n")
    run("add", ".")
    run("commit", "-m", "Second")
    run("checkout", "-q", "main")
    run("commit", "--allow-empty", "-m", "Third")
    run("merge", "side", "-m", "Merge")
    return run


@pytest.mark.parametrize(
    "options",
    [
        *("", "--graph", "--stat", "-p", "--color=always --decorate", "--format=fuller", "--format=raw", "--date=rfc"),
        *("--date=iso", "--date=unix", "--abbrev-commit", "--oneline", "--oneline --graph", "--format=%H"),
        *("--format=%H,%cI", "--format=%h|%an|%ad|%s", "--format=%H%x09%s", "--graph --stat", "--oneline --stat"),
    ],
)
def test_real_git_log_output(git, options):
    listed = read_commit_list(git("log", *options.split()))
    assert sorted(entry.id[:7] for entry in listed) == sorted(git("log", "--format=%h").decode().split())
    assert {entry.at for entry in listed} in ({None}, {MARCH_25})


def test_a_long_log_gives_dates_authors_and_titles(git):
    first = read_commit_list(git("log"))
    assert (MARCH_25, "Jürgen <j@example.com>", "First, with a comma") in [entry[1:] for entry in first]


@pytest.mark.parametrize(
    "text",
    [
        f"commit,date\n{A},2026-03-25\n{B},2026-04-03\n",
        f"\ufeffDate;Commit SHA\r\n25.03.2026;{A.upper()}\r\n\r\n03.04.2026;{B}\r\n;\r\n",
        f"Q1, all\n\nRun\tCommit date\tcommit_id\n1234567\t25/03/2026\t{A}\n1234568\t03/04/2026\t{B}\nTotal\t\t2",
        f'sep=,\nheadSha,createdAt\n"{A}","3/25/2026 12:00 AM"\n"{B}","4/3/2026 12:00 AM"',
        f"commit,deployed at\nhttps://git.example.com/a/commit/{A},25 Mar 2026 02:00 GMT+2\n {B} ,April 3 2026",
        f"{A},2026-03-25T00:00:00Z\n{B},2026-04-03T00:00:00Z",
        f"sha,date\n{A},46106\nsha,date\n{B},46115",
    ],
)
def test_tables_as_people_save_them(text):
    assert read(text) == [(A, MARCH_25), (B, APRIL_3)]


def test_what_powershell_writes():
    assert read(f"{A} One\r\n{B} Two\r\n", encoding="utf-16") == [(A, None), (B, None)]


def test_a_workbook_with_a_cover_sheet_and_a_title():
    with Workbook(file := io.BytesIO()) as book:
        book.add_worksheet("Cover").write(0, 0, "Releases")
        sheet = book.add_worksheet("List")
        for number, row in enumerate([["Q1"], [], ["Commit", "Date", "Author"], [A, 46106, "山田"], [B, 46115]]):
            sheet.write_row(number, 1, row, book.add_format({"num_format": "dd/mm/yy"}))
    assert read_commit_list(file.getvalue()) == [(A, MARCH_25, "山田", ""), (B, APRIL_3, "", "")]


def test_an_ambiguous_date_needs_its_order():
    text = f"commit,date\n{A},03/04/2026"
    with pytest.raises(Invalid, match="Line 2: '03/04/2026' could have the day or the month first"):
        read(text)
    assert read(text, "day-first") == [(A, APRIL_3)]
    assert read(text, "month-first") == [(A, datetime(2026, 3, 4, tzinfo=UTC))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no commit ids"),
        ("PK\x03\x04 broken", "not a workbook"),
        (f"commit\n{A}\n1.23457E+11", "Line 3 has '1.23457E"),
        (f"commit,date\n1.23457E+11,2026-03-25\n{A},2026-03-25", "Line 2 has '1.23457E"),
        (f"commit,date\n{A},March", "not a full date"),
        (f"commit,date\n{A},25/03/2026\n{B},03/25/2026", "one order"),
        (f"1.23457E+11\n{A}", "Line 1 is not laid out"),
        (f"{A},{A[::-1]}", "several ids"),
        (f"pending,2026-03-24\n{A},2026-03-25", "Line 1 has 'pending'"),
    ],
)
def test_no_entry_is_dropped_or_guessed(text, message):
    with pytest.raises(Invalid, match=message):
        read(text)


@given(
    st.lists(st.sampled_from([A, "commit ", "Date: ", "date", "sha", *',;"\n\t\x00', "1/2/3", "9" * 20]) | st.text())
)
def test_any_text_gives_ids_or_a_refusal(parts):
    try:
        listed = read("".join(parts))
    except Refusal as refusal:
        assert str(refusal)
    else:
        assert all(len(commit) >= 7 and int(commit, 16) >= 0 for commit, _ in listed)
