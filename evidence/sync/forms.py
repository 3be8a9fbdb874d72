from typing import Any

from django import forms

from evidence.registries.lookup import is_folder
from evidence.registries.protocol import Credentials


class SettingsForm(forms.Form):
    user = forms.CharField(
        label="User name or access key id",
        required=False,
        max_length=500,
        widget=forms.TextInput({"autocomplete": "off"}),
    )
    secret = forms.CharField(
        label="Password, secret key or token",
        required=False,
        max_length=20_000,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again.",
    )
    writes = forms.BooleanField(label="Publish sign-offs and the portal's other evidence there", required=False)
    erases = forms.BooleanField(label="Delete erased logs there", required=False)

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        given["credentials"] = Credentials(given.pop("user", ""), given.pop("secret", ""))
        if given["credentials"].user and not given["credentials"].secret:
            self.add_error("secret", "Give the secret that goes with this name.")
        return given


class ConnectionForm(SettingsForm):
    name = forms.CharField(help_text="Letters, digits, hyphens and underscores.")
    url = forms.CharField(label="URL", max_length=2000)
    field_order = ["name", "url"]

    def clean_url(self) -> str:
        url = self.cleaned_data["url"]
        if is_folder(url) and not url.startswith(("/", "file:///")):
            raise forms.ValidationError("Start a folder's path with /, or a URL with s3://, oci:// or artifactory://.")
        return url
