"""axe on every page: light and wide, then dark and as narrow as a phone."""

import re

from django.urls import resolve

from apeportal.workspaces.actors import Role
from tests.furnished import furnish
from tests.test_every_url import addresses

VARIANTS = [
    *("/impact/?tool=Read", "/erasures/?new", "/subjects/?q=nothing", "/no/such/page/"),
    *("/accounts/password/change/", "/accounts/2fa/"),
]
# The rules whose results depend on the colours or the width.
VISUAL_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
SCROLLS_SIDEWAYS = """[document.documentElement, ...document.querySelectorAll(".table")]
    .some((box) => box.scrollWidth > box.clientWidth)"""


def one_page_of_each_kind(client, candidates):
    found = {}
    for address in candidates:
        if not address.startswith("/api/") and (kind := resolve(address).route) not in found:
            answer = client.get(address)
            if answer.status_code == 200 and re.match(rb"\s*<!DOCTYPE", answer.getvalue()):
                found[kind] = address
    return list(found.values())


def test_every_page(portal, server, visit):
    furnished, client = furnish(portal), portal.pages("everything", *Role.values)
    pages = one_page_of_each_kind(client, addresses(*furnished))
    assert {"/", "/reviews/1/", "/incidents/1/", "/reports/1/", f"/sessions/{furnished[1]}/"} <= set(pages)
    visitor, problems = visit(server, "everything"), {}
    page = visitor.page
    for address in (*pages, *VARIANTS):
        visitor.open(address)
        exclude = [] if address == "/" else ["#menu"]  # it is the same on every page
        for scheme, width, rules in (("light", 1400, {}), ("dark", 390, {"runOnly": VISUAL_RULES})):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            problems[address, scheme] = visitor.accessibility_problems(exclude, **rules)
            problems[address, scheme] += ["it scrolls sideways"] * page.evaluate(SCROLLS_SIDEWAYS)
    assert {where: found for where, found in problems.items() if found} == {}
