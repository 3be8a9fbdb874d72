"""The forms of a page, read from its HTML and sent as a browser would send them."""

from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urljoin

UNSENT_INPUTS = ("submit", "button", "file")


@dataclass
class Form:
    client: object
    page: str
    action: str
    values: dict = field(default_factory=dict)
    # The names of the controls that show a value and let a person change it.
    prefilled: set = field(default_factory=set)
    # What each button adds to the values, by its label.
    buttons: dict = field(default_factory=dict)

    def send(self, typed=None, *, follow=True, **fields):
        data = self.values | (typed or {}) | fields
        return self.client.post(self.action, data, follow=follow, headers={"Referer": f"http://testserver{self.page}"})


class FormReader(HTMLParser):
    def __init__(self, client, page):
        super().__init__()
        self.client, self.page = client, page
        self.forms = []
        self.form = self.select = self.option = self.button = None
        self.text = ""

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form" and attributes.get("method", "").lower() == "post":
            self.form = Form(self.client, self.page, urljoin(self.page, attributes.get("action", "")))
            self.forms.append(self.form)
        elif self.form:
            self.start_control(tag, attributes)

    def start_control(self, tag, attributes):
        name, kind = attributes.get("name"), attributes.get("type")
        if tag == "kbd":  # a button's shortcut is no part of its label
            self.text += "\0"
        elif tag in ("button", "textarea", "option"):
            self.text = ""
        if tag in ("select", "textarea"):
            self.select = name
        elif tag == "option":
            self.option = attributes
        elif tag == "button":
            self.button = {name: attributes.get("value", "")} if name else {}
        elif tag == "input" and name and kind in ("checkbox", "radio"):
            if "checked" in attributes:
                self.add(name, attributes.get("value", "on"))
        elif tag == "input" and name and kind not in UNSENT_INPUTS:
            self.add(name, attributes.get("value") or "", visible=kind != "hidden")

    def handle_data(self, data):
        self.text += data

    def handle_endtag(self, tag):
        if tag == "form":
            self.form = None
        elif self.form and tag == "button":
            self.form.buttons[self.text.partition("\0")[0].strip()] = self.button
        elif self.form and tag == "textarea":
            self.add(self.select, self.text.removeprefix("\n").replace("\n", "\r\n"))
        elif self.form and tag == "option" and ("selected" in self.option or self.select not in self.form.values):
            self.form.values.pop(self.select, None)
            self.add(self.select, self.option.get("value", self.text), visible="selected" in self.option)

    def add(self, name, value, visible=True):
        self.form.values.setdefault(name, []).append(value)
        if visible and value:
            self.form.prefilled.add(name)


def forms_in(response):
    reader = FormReader(response.client, response.wsgi_request.get_full_path())
    reader.feed(response.text)
    return reader.forms


def form_in(response, button):
    """The first form that has a button with this label."""
    return next(form for form in forms_in(response) if button in form.buttons)


def open_form(client, path, button):
    return form_in(client.get(path), button)
