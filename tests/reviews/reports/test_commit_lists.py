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


def read(text, order="", encoding="utf-8", column=""):
    return [(entry.id, entry.at) for entry in read_commit_list(text.encode(encoding), order, column)]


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
        f"```csv\r\nsha,date\r\n{A}\x00\x00,2026-03-25\r\n{B},2026-04-03\r\n```\r\n",
        f"sha,date\n{A},46106\nsha,date\n{B},46115",
    ],
)
def test_tables_as_people_save_them(text):
    assert read(text) == [(A, MARCH_25), (B, APRIL_3)]


@pytest.mark.parametrize("heading", ["Merged", "Committed", "Deployed", "Created", "Fecha", "Ausgeliefert", "日付", ""])
@pytest.mark.parametrize(
    "days", [("2026-03-25", "2026-04-03"), ("25.03.2026", "03.04.2026"), ("25-Mar-26", "April 3, 2026")]
)
def test_a_column_of_dates_is_the_date_whatever_its_heading(heading, days):
    text = f"Version;Commit;{heading};Build\n2026.1.10;{A};{days[0]};46001\n2026.1.11;{B};{days[1]};46002"
    assert read(text) == [(A, MARCH_25), (B, APRIL_3)]


def test_only_a_heading_makes_a_number_a_date():
    assert read(f"Commit,Merged,Run\n{A},46106,46001") == [(A, MARCH_25)]
    assert read(f"Commit,Merged,Run,App\n{A},yes,46001,2.14.10") == [(A, None)]


def test_of_several_columns_of_dates_one_must_be_chosen():
    rows = f"{A},2026-03-25,2026-04-03"
    with pytest.raises(Invalid, match="several columns of dates: 'Commit date', 'Deployed'"):
        read(text := f"SHA,Commit date,Deployed\n{rows}")
    assert read(text, column="deployed") == [(A, APRIL_3)]
    with pytest.raises(Invalid, match=r"no column 'Merged'. Its columns of dates are: 'Commit date', 'Deployed'"):
        read(text, column="Merged")
    with pytest.raises(Invalid, match="several columns of dates: 2, 3"):
        read(rows)
    assert read(rows, column="2") == [(A, MARCH_25)]


@pytest.mark.parametrize("date", ["%cI", "%ci", "%cd", "%cD", "%cs"])
def test_a_date_that_follows_the_id_after_a_space(git, date):
    listed = read_commit_list(git("log", f"--format=%h {date} %s"))
    assert {entry.at for entry in listed} == {MARCH_25}
    assert listed[0].title == "Merge"


def test_a_list_that_is_not_unicode_is_refused_with_the_way_to_save_it():
    text = f"Commit;Author\r\n{A};Ann\r\n{B};Jürgen\r\n"
    with pytest.raises(Invalid, match=r"not in UTF-8.*line 3.*CSV UTF-8"):
        read(text, encoding="cp1252")
    assert read_commit_list(text.encode("utf-8-sig"))[1].author == "Jürgen"


def test_a_patch_may_be_in_any_encoding_but_an_author_may_not(git):
    log = git("log", "-p")
    with_latin_file = log.replace(b"+commit cafebabe", "+café".encode("cp1252"))
    assert with_latin_file != log
    assert read_commit_list(with_latin_file) == read_commit_list(log)
    with pytest.raises(Invalid, match="not in UTF-8"):
        read_commit_list(log.decode().encode("cp1252"))


@pytest.mark.parametrize(
    ("cell", "at"),
    [("2026-03-25", MARCH_25), ("25/03/2026 00:00", MARCH_25), ("2026.3.25", None), ("2026-03-25-2", None)],
)
def test_a_column_of_releases_dates_them_unless_it_holds_versions(cell, at):
    assert read(f"SHA,Release\n{A},{cell}\n") == [(A, at)]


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
        (f"Commit,Deployed\n{A},2026-03-25\n{B},pending", "Line 3: 'pending' is not a full date"),
        (f"Commit,Entregado\n{A},25 de marzo de 2026", "not a full date"),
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
