"""Scripted repositories, in which it is known who wrote every line."""

import json
import random

import pytest

from tests.workshop import Workshop

HELPER = "def gross(net):\n    total = net + vat(net)\n    return total\n"
RETURN = '    return net * Decimal("0.19")\n'


def events(lines):
    return [event for *_, event in lines]


def test_each_kind_of_write_is_traced_to_its_event(shop):
    edit = shop.edit("vat.py", RETURN, f"{RETURN}\n\n{HELPER}")
    write = shop.write("src/rates.py", "RATES = {\n    'DE': 19,\n}\n")
    document = shop.shell("cat > notes.md <<'EOF'\n# Notes\n\nRound half up.\nEOF")
    echo = shop.shell("echo 'Ask accounting.' >> notes.md")
    diff = "--- a/src/rates.py\n+++ b/src/rates.py\n@@ -2,2 +2,3 @@\n     'DE': 19,\n+    'FR': 20,\n }\n"
    applied = shop.shell(f"git apply <<'EOF'\n{diff}EOF")
    shop.type("codex.txt", "from a patch\n")
    patch = shop.call(
        "apply_patch", {"input": "*** Begin Patch\n*** Add File: codex.txt\n+from a patch\n*** End Patch"}
    )
    shop.type("made.cfg", "retries = 3\nwait = 5\n")
    script = shop.call(
        "Bash", {"command": "python3 - <<'EOF'\nopen('made.cfg', 'w').write('retries = 3\\nwait = 5\\n')\nEOF"}
    )
    assert {path: events(lines) for path, lines in shop.traced().items()} == {
        "vat.py": [edit] * 5,
        "src/rates.py": [write, write, applied, applied],
        "notes.md": [document] * 3 + [echo],
        "codex.txt": [patch],
        "made.cfg": [script] * 2,
    }


def test_an_edit_inside_a_line_has_that_line(shop):
    rate = shop.edit("vat.py", "0.19", "0.20")
    name = shop.shell("sed -i.old 's/def vat/def value_added_tax/' vat.py && rm vat.py.old")
    assert events(shop.traced()["vat.py"]) == [name, rate]


def test_lines_are_followed_through_moves(shop):
    renamed = shop.write("a.py", "FIRST_MONTH = 1\nLAST_MONTH = 12\n")
    shop.shell("mkdir lib && mv a.py lib/months.py")
    by_hand = shop.write("b.py", "def opening_hour():\n    return 9\n")
    (shop.folder / "b.py").rename(shop.folder / "hours.py")
    split = shop.write("c.py", f"CURRENCY = 'EUR'\n\n\n{HELPER}")
    shop.retype("c.py", f"\n\n{HELPER}", "")
    shop.type("gross.py", f"from vat import vat\n{HELPER}")
    assert {path: events(lines) for path, lines in shop.traced().items()} == {
        "lib/months.py": [renamed] * 2,
        "hours.py": [by_hand] * 2,
        "c.py": [split],
        "gross.py": [None, split, split, split],
    }


def test_lines_are_followed_through_a_formatter(shop):
    event = shop.write(
        "bill.py",
        "import sys\nimport os.path as paths\nx={'a':1}\nsend(invoice, customer, retries=3)\n"
        "names = [\n  'a',\n  'b'\n]\n",
    )
    shop.type(
        "bill.py",
        'import os.path as paths\nimport sys\n\nx = {"a": 1}\nsend(\n    invoice,\n    customer,\n    retries=3,\n)\n'
        'names = ["a", "b"]\n',
    )
    assert events(shop.traced()["bill.py"]) == [event] * 10


def test_blank_lines_and_brackets_go_with_their_neighbours(shop):
    event = shop.write("a.js", "function one() {\n  return first;\n}\n")
    shop.type("a.js", shop.text("a.js") + "\nfunction two() {\n  return second;\n}\n")
    assert events(shop.traced()["a.js"]) == [event] * 3 + [None] * 4


class TestAHandTypedLineIsUnknown:
    def test_in_an_edits_context(self, shop):
        shop.retype("vat.py", RETURN, f"    check_the_amount(net)\n{RETURN}")
        event = shop.edit("vat.py", "    check_the_amount(net)\n", "    check_the_amount(net)\n    log(net)\n")
        assert events(shop.traced()["vat.py"]) == [None, event]

    @pytest.mark.parametrize("detailed", [False, True])
    def test_in_a_file_that_the_agent_wrote_out_again(self, shop, detailed):
        shop.detailed = detailed
        shop.type("new.py", "typed_by_hand = True\n")
        if not detailed:
            shop.read("new.py")
        event = shop.write("new.py", "typed_by_hand = True\nwritten = 1\n")
        assert events(shop.traced()["new.py"]) == [None, event]

    def test_if_the_agent_was_refused_it(self, shop):
        shop.edit("vat.py", RETURN, RETURN + HELPER, refused=True)
        shop.call("Bash", {"command": f"cat > gross.py <<'EOF'\n{HELPER}EOF"}, "The user said no.", failed=True)
        shop.retype("vat.py", RETURN, RETURN + HELPER)
        shop.type("gross.py", HELPER)
        assert [set(events(lines)) for lines in shop.traced().values()] == [{None}, {None}]

    def test_if_the_agent_had_taken_it_back(self, shop):
        shop.edit("vat.py", RETURN, f"    audit_the_amount(net)\n{RETURN}")
        shop.edit("vat.py", "    audit_the_amount(net)\n", "")
        shop.retype("vat.py", RETURN, f"    audit_the_amount(net)\n{RETURN}")
        assert events(shop.traced()["vat.py"]) == [None]

    def test_if_the_agent_wrote_the_same_elsewhere(self, shop):
        event = shop.write("gross.py", HELPER)
        shop.type("gross.py", f"def other(net):\n    total = net + vat(net)\n    print(total)\n{HELPER}")
        shop.type("sub/gross.py", HELPER)
        found = shop.traced()
        assert (events(found["gross.py"]), events(found["sub/gross.py"])) == ([None] * 3 + [event] * 3, [None] * 3)

    def test_if_the_agent_wrote_the_same_for_an_earlier_commit(self, shop):
        shop.write("gross.py", HELPER + "".join(f"FILLER_{n} = {n}\n" for n in range(9)))
        shop.save()
        shop.type("gross.py", shop.text("gross.py") + "def other(net):\n    total = net + vat(net)\n")
        shop.type("copy.py", "def third(net):\n    total = net + vat(net)\n    return total\n")
        assert [set(events(lines)) for lines in shop.traced().values()] == [{None}, {None}]

    def test_if_it_amends_the_agents(self, shop):
        event = shop.write("gross.py", HELPER)
        shop.retype("gross.py", "net + vat", "net - vat")
        assert events(shop.traced()["gross.py"]) == [event, None, event]

    def test_if_two_logs_record_the_agents_twin_of_it(self, shop):
        arguments = {"file_path": str(shop.folder / "gross.py"), "content": HELPER}
        hook = {"session_id": shop.session, "cwd": str(shop.folder), "tool_name": "Write", "tool_input": arguments}
        hooks = "".join(json.dumps(hook | {"hook_event_name": name}) + "\n" for name in ("PreToolUse", "PostToolUse"))
        event = shop.write("gross.py", HELPER)
        shop.type("gross.py", HELPER + "def other(net):\n    total = net + vat(net)\n")
        assert events(shop.traced(hooks.encode())["gross.py"]) == [event] * 3 + [None] * 2


COMMON = ["    return None", "    pass", "    count += 1", "    logger.debug('step done')", "    }", ""]


def work_at_random(shop, chance):
    """Both edit three files in turn, in functions that share their common lines. Returns each line's writer."""
    files = {f"pkg/m{n}.py": [(f"# module {n}", None)] for n in range(3)}
    for name, lines in files.items():
        shop.type(name, lines[0][0] + "\n")
    shop.save()
    shop.prompt("Add steps.")
    for step in range(30):
        name = chance.choice(list(files))
        lines = files[name]
        after = chance.choice([n for n, (text, _) in enumerate(lines) if text.startswith(("#", "    end"))])
        new = [f"def step_{step}():", *chance.sample(COMMON, 2), f"    end({step}, 'of the step')"]
        anchor = lines[after][0] + "\n"
        replacement = anchor + "".join(f"{line}\n" for line in new)
        act = chance.choice(["hand", "edit", "write", "commit"])
        if act == "commit":
            yield files
            continue
        if act == "hand":
            event = shop.retype(name, anchor, replacement)
        elif act == "edit":
            event = shop.edit(name, anchor, replacement)
        else:
            shop.read(name)
            event = shop.write(name, shop.text(name).replace(anchor, replacement, 1))
        lines[after + 1 : after + 1] = [(line, event) for line in new]
    yield files


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 14, 45])
def test_mixed_work_over_several_commits(tmp_path, seed):
    shop = Workshop.new(tmp_path / "orders")
    agents = traced = 0
    for files in work_at_random(shop, random.Random(seed)):
        for name, lines in shop.traced().items():
            for number, text, event in lines:
                truth = files[name][number - 1][1]
                assert truth or not event, (name, number, text)
                agents += bool(truth)
                traced += bool(truth) and event == truth
    assert traced >= 0.95 * agents > 0
