"""What `attest` reads out of git as a commit's change."""

import json
import os
import random

import pytest

from evidence.collector.change import document_of, fingerprint_of
from evidence.formats import changes
from evidence.formats.changes import Claim, Cut, read_change
from evidence.formats.git_ai import read_note
from tests.made_up_tokens import COMMON, made_up
from tests.workshop import Workshop


@pytest.fixture
def shop(tmp_path):
    shop = Workshop.new(tmp_path / "orders")
    shop.type("kept.txt", "".join(f"line {n}\n" for n in range(1, 21)))
    shop.save("Start")
    return shop


def files_of(change):
    return {file.path: file for file in read_change(document_of(change, masks=True)).files}


def added(file):
    return [(line.new, line.text) for line in file.added_lines()]


def test_every_kind_of_path(shop):
    for name in ("gone", "tool", "now-a-link"):
        shop.type(name, f"{name}\n")
    parent = shop.save()
    shop.git("mv", "kept.txt", 'é "odd"\nname.txt')
    shop.retype('é "odd"\nname.txt', "line 10\n", "diff --git a/x b/x\nindex 1..2\n@@ -1 +1 @@\n")
    for name in ("gone", "now-a-link"):
        (shop.folder / name).unlink()
    (shop.folder / "now-a-link").symlink_to("tool")
    (shop.folder / "tool").chmod(0o755)
    (shop.folder / "logo.png").write_bytes(b"\x89PNG\0\0\0\rIHDR\0\0")
    (shop.folder / os.fsdecode(b"latin\xe9")).write_bytes(b"caf\xe9")
    shop.type("empty", "")
    shop.git("add", "--all")
    shop.git("update-index", "--add", "--cacheinfo", f"160000,{parent},vendor")
    shop.git("commit", "-qm", "Shuffle\n\nBecause.")
    change = shop.change()
    assert (change.title, change.parents, change.tree) == ("Shuffle", [parent], shop.git("rev-parse", "HEAD^{tree}"))
    assert {path: (file.status, file.mode, file.cut, added(file)) for path, file in files_of(change).items()} == {
        'é "odd"\nname.txt': (
            "renamed",
            "100644",
            None,
            [(10, "diff --git a/x b/x"), (11, "index 1..2"), (12, "@@ -1 +1 @@")],
        ),
        "gone": ("deleted", "", None, []),
        "now-a-link": ("changed", "120000", None, [(1, "tool")]),
        "tool": ("changed", "100755", None, []),
        "logo.png": ("added", "100644", Cut.BINARY, []),
        "latin\\xe9": ("added", "100644", None, [(1, "caf\\xe9")]),
        "empty": ("added", "100644", None, []),
        "vendor": ("added", "160000", None, [(1, f"Subproject commit {parent}")]),
    }


@pytest.mark.parametrize("name", ["kept.txt", "renamed.txt"])
def test_a_fingerprint_does_not_depend_on_what_git_takes_for_a_rename(shop, monkeypatch, name):
    (shop.folder / "kept.txt").rename(shop.folder / name)
    shop.type("added.txt", "new\n")
    shop.retype(name, "line 10\n", "ten\n")
    shop.save()
    change = shop.change()
    monkeypatch.chdir(shop.folder)
    assert change.fingerprint == fingerprint_of(change.base_tree, change.tree)


def test_nothing_in_the_repository_hides_a_diff(shop):
    code = "# \0\n" + "".join(f"step({n})\n" for n in range(30))
    shop.type(".gitattributes", "*.py -diff\n")
    shop.type("hidden.py", code)
    shop.save()
    plain = document_of(shop.change(), masks=True)
    for setting in ("diff.noprefix=true", "diff.suppressBlankEmpty=true", "color.ui=always", "core.abbrev=5"):
        shop.git("config", *setting.split("="))
    assert document_of(shop.change(), masks=True) == plain
    assert [text for _, text in added(files_of(shop.change())["hidden.py"])] == code.splitlines()


def test_secrets_are_masked_and_every_line_keeps_its_number(shop):
    token = made_up(next(iter(COMMON.values())), 1)
    body = "\n".join(random.Random(n).randbytes(32).hex() for n in range(3))
    shop.type("keys", f"{token}\n-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\nlast\n")
    shop.save(f"Use {token}")
    data = document_of(shop.change(), masks=True)
    assert not any(secret.encode() in data for secret in (token, *body.split()))
    assert added(read_change(data).files[0])[-1] == (7, "last")


def test_a_cut_is_stated_and_spares_lock_files(shop, monkeypatch):
    monkeypatch.setattr(changes, "LARGEST_FILE_DIFF", 50)
    monkeypatch.setattr(changes, "LARGEST_DIFF", 60)
    for name in ("a.txt", "b.txt", "uv.lock"):
        shop.type(name, "".join(f"{name} {n}\n" for n in range(10)))
    shop.save()
    whole = shop.change()
    assert [(file.cut, file.added, len(added(file)), file.added_beyond) for file in whole.files] == [
        (Cut.SIZE, 10, 5, [(6, 10)]),
        (Cut.SIZE, 10, 1, [(2, 10)]),
        (None, 10, 10, []),
    ]
    monkeypatch.setattr(changes, "MOST_FILES", 1)
    fewer = shop.change()
    assert (fewer.cut, len(fewer.files), fewer.fingerprint) == (Cut.FILES, 1, whole.fingerprint)


def test_a_shallow_clone_gives_no_diff_in_place_of_the_whole_tree(shop, tmp_path):
    parent = shop.head
    shop.commit()
    change = Workshop(shop.copy(tmp_path / "shallow", "--depth=1").folder).change()
    assert (change.cut, change.parents, change.files, change.fingerprint) == (Cut.SHALLOW, [parent], [], "")
    assert list(files_of(shop.change(parent))) == ["kept.txt"]


def test_a_range_has_one_change_however_it_reaches_main(shop):
    start = shop.head
    shop.git("switch", "-qc", "feature")
    shop.commit("one")
    shop.commit("two")
    span = f"{start}..{shop.head}"
    ranges = {"as it is": shop.change(span=span)}
    shop.git("switch", "-q", "main")
    shop.commit("unrelated")
    for name, *command in (
        ("rebased", "cherry-pick", span),
        ("merged", "merge", "--no-ff", "feature"),
        ("squashed", "merge", "--squash", "feature"),
    ):
        shop.git("switch", "-qc", name, "main")
        shop.git(*command)
        if name == "squashed":
            shop.save()
        ranges[name] = shop.change(span=span)
    shop.git("switch", "-q", "feature")
    shop.git("merge", "main")
    ranges["updated"] = shop.change(span="main..HEAD")
    assert {name: list(files_of(change)) for name, change in ranges.items()} == {
        name: ["one", "two"] for name in ranges
    }
    assert len({change.fingerprint for change in ranges.values()}) == 1
    assert ranges["as it is"].fingerprint != shop.change("feature^").fingerprint


def test_a_git_ai_note_gives_claims_but_no_names_or_transcript(shop):
    shop.commit("my file", "1\n2\n3\n4\n5\n")
    metadata = {
        "schema_version": "authorship/3.0.0",
        "prompts": {"abc1234": {"agent_id": {"tool": "cursor", "model": "m1"}, "messages": [{"text": "Quilla"}]}},
        "sessions": {"s_1": {"agent_id": {"tool": "claude"}}},
        "humans": {"h_1": {"author": "Quilla Exemple"}},
    }
    listing = '"my file"\n  abc1234 1-2,9-3\n  s_1::t_2 3\n  h_1 5\n  nonsense\nother\n  h_1 1\n'
    shop.git("notes", "--ref=ai", "add", "-F-", stdin=f"{listing}---\n{json.dumps(metadata)}")
    assert files_of(shop.change())["my file"].claims == [
        Claim(1, 2, "agent", "cursor", "m1"),
        Claim(3, 3, "agent", "claude"),
        Claim(5, 5, "person"),
    ]
    assert b"Quilla" not in document_of(shop.change(), masks=True)
    assert [read_note(note) for note in ("", listing, f"{listing}---\n[", f"{listing}---\n{{}}")] == [{}] * 4
