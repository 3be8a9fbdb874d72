import pytest

from tests.workshop import Workshop

VAT = """from decimal import Decimal


def vat(net):
    return net * Decimal("0.19")
"""


@pytest.fixture
def shop(tmp_path):
    shop = Workshop.new(tmp_path / "orders")
    shop.type("vat.py", VAT)
    shop.save("Start")
    shop.prompt("Round the VAT to whole cents.")
    return shop


@pytest.fixture
def rounded(shop):
    """A commit with two of the agent's events, a failing and a passing test run, and a line typed by hand."""
    shop.read("vat.py")
    shop.rounding = shop.edit(
        "vat.py", '    return net * Decimal("0.19")', '    exact = net * Decimal("0.19")\n    return round(exact, 2)'
    )
    shop.call("Bash", {"command": "pytest -q"}, "Exit code 1\n1 failed, 3 passed in 0.2s", failed=True)
    shop.prompt("Now add a test for it.")
    shop.testing = shop.write(
        "test_vat.py", "from vat import vat\n\n\ndef test_cents():\n    assert vat(1) * 100 == 19\n"
    )
    shop.call("Bash", {"command": "pytest -q"}, "4 passed in 0.2s")
    shop.retype("vat.py", "import Decimal\n", "import Decimal\n# Asked for by Quilla Exemple <script>\n")
    shop.save("Round VAT to cents\n\nInvoices were a cent off.")
    return shop
