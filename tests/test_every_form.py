"""No form is left out of the protection against a double click, a reload and a second tab."""

import re

from django.conf import settings
from django.urls import resolve

from apeportal.accounts.actions import change_member
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Role
from reviews.gate.policies import save_rule
from tests.forms import forms_in
from tests.furnished import furnish
from tests.test_every_url import addresses

POSTED_FORM = re.compile(r'<form\b[^>]*\bmethod="post".*?</form>', re.DOTALL | re.IGNORECASE)
INCLUDED = re.compile(r'{% include "([^"]+)"')
# Their forms open with suggestions, and make something new. Any other form that opens filled in edits something.
SUGGESTING = {
    "export",
    "identity-add",
    "keys",
    "new-incident",
    "hold-new",
    "erasures",
    "reports",
    "retention",
    "runtimes",
    "text-search",
}
# The trail notes each of these, and they change nothing.
READING = re.compile(r"read|download|export|reveal")


def with_includes(source):
    return INCLUDED.sub(lambda name: with_includes((settings.ASSETS / "templates" / name[1]).read_text()), source)


def destination(answer):
    return answer.status_code, answer.get("Location", "").partition("?")[0]


def test_every_form_in_a_template_carries_its_pages_token():
    """htmx takes the token from the page's body."""
    templates = sorted((settings.ASSETS / "templates").rglob("*.html"))
    posted = [(path, form) for path in templates for form in POSTED_FORM.findall(path.read_text())]
    assert len(posted) > 80
    assert [path.name for path, form in posted if "{% csrf_token %}" not in with_includes(form)] == []
    assert [path.name for path in templates if "<body" in path.read_text()] == ["base.html"]
    assert "X-CSRFToken" in (settings.ASSETS / "templates/base.html").read_text()


def test_every_page_needs_the_token_guards_its_edits_and_acts_once(portal):
    every = [address for address in addresses(*furnish(portal)) if not address.startswith("/api/")]
    assert [address for address in every if getattr(resolve(address).func, "csrf_exempt", False)] == []

    save_rule(portal.operator, {"name": "1", "when": "false", "effect": "alert", "message": "Never."})
    every[every.index("/people/1/")] = f"/people/{portal.member('admin').pk}/"  # or the walker would remove itself
    change_member(portal.operator, portal.member("furnisher"), Role.values, [])
    client = portal.pages("furnisher")
    pages = [answer for address in every if "html" in (answer := client.get(address)).get("Content-Type", "")]
    found = [
        (page.resolver_match.url_name, form) for page in pages if page.status_code == 200 for form in forms_in(page)
    ]
    unguarded = {name for name, form in found if form.prefilled and "opened" not in form.values}
    assert unguarded - SUGGESTING == set()

    acted = 0
    for name, form in found:
        for label, button in form.buttons.items():
            if label == "Sign out":
                continue
            before = Entry.objects.count()
            first = form.send(button, follow=False)
            after = Entry.objects.count()
            again = form.send(button, follow=False)
            repeated = Entry.objects.order_by("sequence").values_list("action", flat=True)[after:]
            assert [action for action in repeated if not READING.search(action)] == [], (name, label)
            assert destination(again) == destination(first), (name, label)
            acted += after > before
    assert acted > 10
