import base64
import json

import pytest

from reviews.retention.erasure.elsewhere import _with_inline_artifacts

TEXT = b"~~~" * 30 + b"Ann Smith"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("plus", ["+", "\\u002B"])
def test_an_inline_artifact_is_searched_however_json_spells_it(encode, plus):
    payload = json.dumps({"content": encode(TEXT).decode()}).replace("+", plus)
    assert TEXT in _with_inline_artifacts(payload.encode())
