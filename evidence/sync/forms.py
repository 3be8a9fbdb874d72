from typing import Any

from django import forms

from evidence.registries.protocol import Credentials
from evidence.sync.actions import LONGEST_SECRET, LONGEST_URL, LONGEST_USER


class SettingsForm(forms.Form):
    user = forms.CharField(
        label="User name or access key id",
        required=False,
        widget=forms.TextInput({"autocomplete": "off", "maxlength": LONGEST_USER}),
    )
    secret = forms.CharField(
        label="Password, secret key or token",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password", "maxlength": LONGEST_SECRET}),
        help_text="Stored encrypted, and never shown again.",
    )
    writes = forms.BooleanField(label="Publish sign-offs and the portal's other evidence there", required=False)
    erases = forms.BooleanField(label="Delete erased logs there", required=False)

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        given["credentials"] = Credentials(given.pop("user", ""), given.pop("secret", ""))
        return given


class ConnectionForm(SettingsForm):
    name = forms.CharField(help_text="Letters, digits, hyphens and underscores.")
    url = forms.CharField(label="URL", widget=forms.TextInput({"maxlength": LONGEST_URL}))
    field_order = ["name", "url"]
