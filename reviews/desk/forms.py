from django import forms

from reviews.desk.actions import LONGEST_TEXT
from reviews.gate.models import SignOff


class SigningForm(forms.Form):
    reason = forms.CharField(
        widget=forms.Textarea({"rows": 3, "data-key": "e", "data-draft": "reason", "maxlength": LONGEST_TEXT})
    )
    password = forms.CharField(required=False, strip=False)
    assertion = forms.JSONField(required=False)


class SignOffForm(SigningForm):
    decision = forms.ChoiceField(choices=SignOff.Decision)
