"""Hypothesis strategies that damage a sound input, or replace it, for the tests of parsers."""

import json

from hypothesis import strategies as st

ODD = st.sampled_from(
    ["", "\x00", "x" * 5000, '{"a": [', "9999-12-31T23:59:59-23:59", -1, 2**70, 1e308, [[]], {"": {}}]
)
ANY_JSON = st.recursive(
    ODD | st.none() | st.booleans() | st.integers() | st.floats(-2, 2) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged_value(draw, value):
    """With one part, at any depth, replaced or left out."""
    if not isinstance(value, dict | list) or not value or not draw(st.integers(0, 9)):
        return draw(ANY_JSON)
    copy, place = value.copy(), draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 9)):
        copy[place] = draw(damaged_value(value[place]))
    else:
        del copy[place]
    return copy


@st.composite
def damaged_bytes(draw, data):
    """With one stretch cut out, repeated, or replaced by noise."""
    cuts = st.integers(0, len(data))
    return data[: draw(cuts)] + draw(st.binary(max_size=6)) + data[draw(cuts) :]


def damaged_json(value):
    encoded = damaged_value(value).map(lambda damaged: json.dumps(damaged).encode())
    return encoded | damaged_bytes(json.dumps(value).encode()) | st.binary(max_size=40)
