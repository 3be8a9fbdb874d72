"""A form that edits something does not undo a change that was made after it was opened.

The form carries a digest of each value that it was opened on. They are compared with the stored values under the
act's own write lock.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils.crypto import salted_hmac

from apeportal.errors import Conflict
from apeportal.web.pages import submitted
from apeportal.workspaces.actors import Actor

OPENED = "opened"
LONGEST_QUOTED = 120

Values = Mapping[str, Any]


def edited(actor: Actor, form: forms.BaseForm, stored: Callable[[], Values], act: Callable[..., Any]) -> Any:
    """`submitted`, for a form that edits something. `stored` reads its values from the database, by field name.

    After a conflict the form holds what the person changed, and the new values elsewhere. Sent again, it is saved.
    """
    values = stored()
    form.initial = {**values, **form.initial}
    form.fields[OPENED] = forms.CharField(widget=forms.HiddenInput, required=False, initial=stamp(_shown(form, values)))

    def act_unless_changed(**fields: Any) -> Any:
        if not (opened := fields.pop(OPENED, "")):
            return act(**fields)
        with precondition(actor, lambda: _require_unchanged(form, set(opened.split()), _shown(form, stored()))):
            return act(**fields)

    return submitted(form, act_unless_changed)


@contextlib.contextmanager
def unless_changed(request: HttpRequest, actor: Actor, stored: Callable[[], Values]) -> Iterator[None]:
    """Around an act on some of the things that a page listed with `{% opened things %}`.

    `stored` reads those that the act would replace or remove. It is refused if one is new or different.
    """
    opened = request.POST.get(OPENED)

    def check() -> None:
        if opened is None:
            return
        seen = set(opened.split())
        if changed := [name for name, value in stored().items() if _digest(name, value) not in seen]:
            raise Conflict(
                f"Nothing was done, because {', '.join(changed)} changed after you opened the page. "
                "The page now shows it as it is. Check it, and send the form again."
            )

    with precondition(actor, check):
        yield


@contextlib.contextmanager
def precondition(actor: Actor, check: Callable[[], None]) -> Iterator[None]:
    """Has the first act inside call `check` as soon as it holds the write lock."""
    actor.acts.precondition = check
    try:
        yield
    finally:
        actor.acts.precondition = None


def _shown(form: forms.BaseForm, values: Values) -> dict[str, Any]:
    """The values as the form's controls would hold them."""
    return {
        name: field.prepare_value(values.get(name, field.initial))
        for name, field in form.fields.items()
        if not field.widget.is_hidden and not isinstance(field.widget, forms.PasswordInput | forms.FileInput)
    }


def _text(value: Any) -> str:
    """One spelling, whether the value is stored or comes back from a browser."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ", ".join(sorted(map(str, value)))
    return "" if value is None else str(value).replace("\r\n", "\n").strip()


def _digest(name: str, value: Any) -> str:
    return salted_hmac("apeportal.web.edits", json.dumps([name, _text(value)]), algorithm="sha256").hexdigest()[:16]


def stamp(shown: Values) -> str:
    """The digests of what a form shows, for its hidden field."""
    digests = [_digest(name, value) for name, value in shown.items()]
    for name, value in shown.items():
        if isinstance(value, list):
            digests += [_tick_digest(name, tick) for tick in value]
    return " ".join(digests)


def _tick_digest(name: str, tick: Any) -> str:
    return _digest(f"{name}[]", tick)


def _merged(name: str, opened: set[str], typed: Any, now: Any) -> list[Any]:
    """The stored value, with the person's own change. Of a set of boxes, each counts by itself."""
    if isinstance(now, list) and isinstance(typed, list):
        in_either = dict.fromkeys([*now, *typed])
        return [tick for tick in in_either if (tick in now and tick in typed) or _tick_digest(name, tick) not in opened]
    return [now if _digest(name, typed) in opened else typed]


def _require_unchanged(form: forms.BaseForm, opened: set[str], now: Values) -> None:
    """Refuses if somebody changed a field since the form was opened, and merges their change into the form."""
    typed = {name: form[name].data for name in now}
    changed = [
        name for name in now if _digest(name, now[name]) not in opened and _text(typed[name]) != _text(now[name])
    ]
    if not changed:
        return
    data = QueryDict(mutable=True)
    data.update(form.data)
    for name in changed:
        data.setlist(form.add_prefix(name), _merged(name, opened, typed[name], now[name]))
    data[form.add_prefix(OPENED)] = stamp(now)
    form.data = data
    changes = " ".join(_describe(form[name].label, now[name]) for name in changed)
    raise Conflict(
        f"This was changed after you opened it, so nothing was saved. {changes} "
        "What you typed is still here. Check it, and save again."
    )


def _describe(label: object, value: Any) -> str:
    text = " ".join(_text(value).split())
    if len(text) > LONGEST_QUOTED:
        return f"“{label}” is different now."
    return f"“{label}” is now {text or 'empty'}."
