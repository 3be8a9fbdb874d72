from django import forms

from apeportal.notices.actions import LONGEST_ADDRESS, LONGEST_NAME
from apeportal.notices.models import Topic


class ChannelForm(forms.Form):
    name = forms.CharField(widget=forms.TextInput({"maxlength": LONGEST_NAME}))
    address = forms.CharField(
        widget=forms.TextInput({"autocomplete": "off", "maxlength": LONGEST_ADDRESS}),
        help_text="An Apprise URL, such as mailtos://user:password@example.com?to=team@example.com, or a Slack or "
        "Discord webhook. It is stored encrypted and never shown again.",
    )
    topics = forms.MultipleChoiceField(
        choices=Topic, widget=forms.CheckboxSelectMultiple, required=False, help_text="With none ticked, it gets all."
    )
    personal = forms.BooleanField(
        label="Mail only the people concerned, at their own addresses",
        required=False,
        help_text="A reviewer who is handed a review, or an owner who is asked a question.",
    )
