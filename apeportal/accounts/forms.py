from datetime import datetime
from typing import Any

from allauth.mfa.webauthn.forms import AddWebAuthnForm
from django import forms
from django.contrib.postgres.forms import SimpleArrayField
from django.http import HttpRequest

from apeportal.accounts.actions import DEFAULT_DAYS, LONGEST_LABEL, MOST_DAYS
from apeportal.accounts.credentials import CHALLENGE_KEY, PasskeyAnswer, passkeys, site_of
from apeportal.accounts.models import TEAM_ROLES
from apeportal.web.fields import LinesField
from apeportal.workspaces.actors import Actor, Role

ROLES = {
    Role.REVIEWER.value: "Reviewer: reads, and signs off on escalations",
    Role.AUDITOR.value: "Auditor: reads, searches, opens incidents and places holds",
    Role.COMPLIANCE.value: "Compliance officer: reads, reports, sets retention and erases",
    Role.COLLECTOR.value: "Collector: uploads evidence and logs, and reads nothing",
    Role.ADMIN.value: "Admin: reads, and manages people, keys, registries and policies",
}


def _limit_field() -> LinesField:
    return LinesField(
        label="Only in these repositories",
        required=False,
        help_text="One a line, such as github.com/acme/orders or github.com/acme/pay-*. "
        "With none, the roles hold in the whole workspace.",
    )


class TeamForm(forms.Form):
    name = forms.CharField()
    roles = forms.MultipleChoiceField(
        choices={role: ROLES[role] for role in TEAM_ROLES}, widget=forms.CheckboxSelectMultiple
    )
    repositories = _limit_field()
    members = LinesField(required=False, help_text="Sign-in names, one a line.")
    groups = LinesField(
        label="Single sign-on groups",
        separators="",  # a directory's name for a group has commas
        required=False,
        help_text="One a line. People join and leave the team by these, each time they sign in.",
    )


class MemberForm(forms.Form):
    email = forms.EmailField(label="E-mail address")
    roles = forms.MultipleChoiceField(
        choices=ROLES,
        widget=forms.CheckboxSelectMultiple,
        required=False,
        help_text="Someone with no role sees only their own commits and sessions.",
    )
    repositories = _limit_field()
    aliases = SimpleArrayField(
        forms.CharField(),
        required=False,
        help_text="Their other logins and e-mail addresses, separated by commas. "
        "They can read, and cannot approve, work whose owner goes by one of these.",
    )


class PersonForm(MemberForm):
    name = forms.CharField(label="Sign-in name")
    field_order = ["name"]


class TokenForm(forms.Form):
    label = forms.CharField(label="What the token is for", widget=forms.TextInput({"maxlength": LONGEST_LABEL}))
    days = forms.IntegerField(
        label="Days until it expires",
        required=False,
        widget=forms.NumberInput({"placeholder": DEFAULT_DAYS, "min": 1, "max": MOST_DAYS}),
    )

    def clean_days(self) -> int:
        days = self.cleaned_data["days"]
        return DEFAULT_DAYS if days is None else days


class AddPasskeyForm(AddWebAuthnForm):
    """allauth's default makes a key that "Use a passkey" on the sign-in page cannot find."""

    passwordless = forms.BooleanField(
        required=False,
        initial=True,
        help_text="Sign in with this passkey alone. Untick it for a security key that follows your password.",
    )


class ApprovalForm(forms.Form):
    """Cleans to its own fields and `credential`, which is for `credentials.confirm`."""

    assertion = forms.JSONField(required=False, widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, actor: Actor, data: Any = None, **options: Any) -> None:
        super().__init__(data, **options)
        self.request = request
        self.actor = actor

    @property
    def has_passkey(self) -> bool:
        return bool(passkeys(self.actor))

    @property
    def needs_passkey(self) -> bool:
        return not self.actor.person.has_usable_password()

    def clean(self) -> dict[str, Any]:
        if not (assertion := self.cleaned_data.pop("assertion", None)):
            return self.cleaned_data | {"credential": self.data.get("password", "")}
        if not (asked := self.request.session.pop(CHALLENGE_KEY, None)):
            raise forms.ValidationError("That passkey answer was already used. Try again.")
        challenge = bytes.fromhex(asked["challenge"])
        asked_at = datetime.fromisoformat(asked["at"])
        return self.cleaned_data | {"credential": PasskeyAnswer(assertion, site_of(self.request), challenge, asked_at)}
