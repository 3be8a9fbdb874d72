import pytest


@pytest.mark.parametrize(("role", "status"), [("auditor", 200), ("collector", 403)])
def test_a_browser_can_neither_run_nor_frame_an_answer(portal, role, status):
    answer = portal.api(role).get("components/")
    assert answer.status_code == status
    assert answer["Content-Security-Policy"] == "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"
    assert (answer["X-Frame-Options"], answer["X-Content-Type-Options"]) == ("DENY", "nosniff")
