from django import forms

from reviews.siem.actions import LONGEST_NAME, LONGEST_SETTING


class WebhookForm(forms.Form):
    name = forms.CharField(widget=forms.TextInput({"maxlength": LONGEST_NAME}))
    url = forms.CharField(
        label="Address",
        widget=forms.TextInput({"autocomplete": "off", "maxlength": LONGEST_SETTING}),
        help_text="An https URL. It is stored encrypted, and only its host is shown again.",
    )
    authorization = forms.CharField(
        label="Authorization header",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password", "maxlength": LONGEST_SETTING}),
        help_text="If the receiver needs one, such as Bearer TOKEN.",
    )
    from_start = forms.BooleanField(label="Also send everything that has happened so far", required=False)
