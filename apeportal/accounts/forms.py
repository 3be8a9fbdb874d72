from allauth.mfa.webauthn.forms import AddWebAuthnForm
from django import forms
from django.contrib.postgres.forms import SimpleArrayField

from apeportal.accounts.actions import DEFAULT_DAYS, LONGEST_LABEL, MOST_DAYS
from apeportal.workspaces.actors import Role

ROLES = {
    Role.REVIEWER.value: "Reviewer: reads, and signs off on escalations",
    Role.AUDITOR.value: "Auditor: reads, searches, opens incidents and places holds",
    Role.COMPLIANCE.value: "Compliance officer: reads, reports, sets retention and erases",
    Role.COLLECTOR.value: "Collector: uploads evidence and logs, and reads nothing",
    Role.ADMIN.value: "Admin: reads, and manages people, keys, registries and policies",
}


class MemberForm(forms.Form):
    email = forms.EmailField(label="E-mail address")
    roles = forms.MultipleChoiceField(
        choices=ROLES,
        widget=forms.CheckboxSelectMultiple,
        required=False,
        help_text="Someone with no role sees only their own commits.",
    )
    aliases = SimpleArrayField(
        forms.CharField(),
        required=False,
        help_text="Their other logins and e-mail addresses, separated by commas. "
        "They cannot approve work whose owner goes by one of these.",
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
