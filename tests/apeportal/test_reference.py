import re

from drf_spectacular.generators import SchemaGenerator

from apeportal import cli
from apeportal.commandline import ROOT
from apeportal.environment import VARIABLES
from evidence.collector.harnesses import HARNESSES

# Our own names wherever they stand, and any other name that is read from the environment.
VARIABLE = re.compile(
    r"""\b(APEPORTAL_[A-Z_]+)|\bos\.(?:environb?\.get\(|getenv\(|environb?\[)b?["'](\w+)["'](?!] =)"""
)


def printed(capsys, name):
    assert cli.execute(["reference", name]) == 0
    return capsys.readouterr().out


def sections(markdown):
    return dict(re.findall(r"^#+ ([^\n]*)(.*?)(?=^#|\Z)", markdown, re.MULTILINE | re.DOTALL))


def test_the_settings_are_exactly_the_variables_that_the_code_reads(capsys):
    read = {harness.variable for harness in HARNESSES.values() if harness.variable}
    for package in ("apeportal", "evidence", "reviews"):
        for path in set((ROOT / package).rglob("*.py")) - {ROOT / "apeportal/environment.py"}:
            read.update(map("".join, VARIABLE.findall(path.read_text())))
    read.update(re.findall(r'\bread\("([A-Z_]+)"', (ROOT / "apeportal/settings.py").read_text()))
    assert read == set(VARIABLES)
    page = printed(capsys, "settings")
    assert set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE)) == read
    assert "| `APEPORTAL_SYNC_SECONDS` | `60` |" in page


def test_every_command_and_option_is_described(capsys):
    page = printed(capsys, "commands")
    found = sections(page)
    for line in (ROOT / "tests/interface/commands.txt").read_text().splitlines():
        command, _, option = line.partition(" --")
        assert f"apeportal {command}" in found
        if option not in ("", "json", "workspace"):
            assert f"--{option}" in found[f"apeportal {command}"]
    assert re.findall(r"^\| `.*` \| (?:\[.*\])? \|$", page, re.MULTILINE) == []
    assert "[default: 25]" in found["apeportal report sample"]


def test_every_api_call_is_described_and_every_type_link_resolves(capsys):
    page = printed(capsys, "api")
    found = sections(page)
    for path, operations in SchemaGenerator().get_schema(public=True)["paths"].items():
        assert all("- Roles: " in found[f"{method.upper()} {path}"] for method in operations)
    assert "- Roles: compliance\n" in found["POST /api/v1/systems/"]
    assert "auditor" in found["GET /api/v1/systems/"]
    links = set(re.findall(r"\[(\w+)\]\(#", page))
    assert links and links <= set(found)
