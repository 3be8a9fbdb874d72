"""Pages use the glossary's words, and each role's menu has what that role does."""

import html
import re

import pytest

from apeportal.workspaces.actors import Role
from tests.furnished import furnish
from tests.portal import a_run
from tests.test_every_url import addresses

RETIRED = re.compile(r"\b(subjects?|present|standing|(?:un)?attested)\b", re.IGNORECASE)
# Signed text, commands and the trail's stored details are shown as they are.
VERBATIM = re.compile(r"<(pre|code|script|style)\b.*?</\1>", re.DOTALL)
SHOWN_ATTRIBUTE = re.compile(r'\b(?:aria-label|title|placeholder|data-confirm)="([^"]*)"')
VARIANTS = [
    *("/impact/?tool=Read", "/impact/summary/?tool=Read", "/erasures/?new"),
    *("/reports/new/?kind=subject", "/reports/new/?kind=sample"),
]


def shown_text(page):
    page = VERBATIM.sub(" ", page)
    return html.unescape(" ".join([re.sub(r"<[^>]*>", " ", page), *SHOWN_ATTRIBUTE.findall(page)]))


def menu(client):
    links = client.get("/mine/").text.partition('<nav aria-label="Main">')[2].partition("</nav>")[0]
    return re.findall(r">([^<]+)</a>", links)


def test_no_page_shows_a_retired_word(portal):
    furnished = furnish(portal)
    portal.command("import", portal.registry({"unsigned.jsonl": a_run().reply("Nobody signed this.").data}))
    client = portal.pages("everything", *Role.values)
    texts = {}
    for address in (*addresses(*furnished), *VARIANTS):
        if not address.startswith(("/api/", "/trail/")):
            answer = client.get(address)
            assert answer.status_code == 200 or address not in VARIANTS, address
            if answer.status_code == 200 and answer["Content-Type"].startswith("text/html"):
                texts[address] = shown_text(answer.text)
    assert {"/", "/subjects/", "/reviews/1/", "/incidents/1/", "/holds/1/", "/reports/1/"} <= texts.keys()
    assert "stored" in texts["/sessions/"]
    assert "not signed" in texts["/sessions/"]
    assert {address: found for address, text in texts.items() if (found := RETIRED.findall(text))} == {}


def test_a_reviewers_menu_is_about_reviewing(portal):
    reviewer = portal.pages("rae", Role.REVIEWER)
    expected = ["Today", "Review queue", "My commits", "Findings", "Commits", "Sessions", "Executions", "Policy"]
    assert menu(reviewer) == expected
    for address in ("/registries/", "/holds/", "/keys/", "/impact/", "/incidents/"):
        assert reviewer.get(address).status_code == 200, address


@pytest.mark.parametrize(
    ("role", "entries"),
    [
        (Role.AUDITOR, {"Impact search", "Incidents", "Reports", "Holds", "Audit trail"}),
        (Role.COMPLIANCE, {"Erasure requests", "Holds", "Retention", "Reports", "AI systems"}),
        (Role.ADMIN, {"People", "Policy", "Keys", "Registries", "Runtimes", "Forges", "Notifications", "Jobs"}),
    ],
)
def test_the_menu_has_what_a_role_does(portal, role, entries):
    assert entries <= set(menu(portal.pages("someone", role)))
