"""The made-up shop's three pull requests that take more than one commit."""

from reviews.demo.clone import Clone
from reviews.demo.script import APPROVED, FOLLOWING, REJECTED, SQUASHED, WAITING
from reviews.demo.session import Session

TEST_STAGE = "    stage('test') { steps { sh 'pytest -q' } }\n"
JENKINSFILE = f"pipeline {{\n  agent any\n  stages {{\n{TEST_STAGE}  }}\n}}\n"
TOTAL = "    return subtotal + order.shipping\n"
PRICE = '    return f"{amount:.2f}"\n'
PRICE_TEST = "def test_a_price_has_its_vat():\n"
# By repository, the files that these start from.
STARTING_FILES = {
    "orders": {"orders/checkout.py": f"def total(order):\n    subtotal = sum(i.price for i in order.items)\n{TOTAL}"},
    "storefront": {
        "storefront/prices.py": f"def label(amount):\n{PRICE}",
        "tests/test_prices.py": f"import pytest\n\n\n{PRICE_TEST}    assert mug.price == 11.90\n",
    },
}
GIFT_CARD = '''from dataclasses import dataclass
from decimal import Decimal


@dataclass
class GiftCard:
    code: str
    balance: Decimal

    def spend(self, amount):
        """Returns what is left to pay."""
        self.balance -= amount
        return Decimal(0)
'''
GIFT_CARD_TESTS = """from orders.gift_cards import GiftCard


def test_a_card_pays_for_a_small_order():
    assert GiftCard("A1", 50).spend(20) == 0


def test_the_rest_is_left_to_pay():
    assert GiftCard("A1", 50).spend(80) == 30
"""


class PullRequest:
    def __init__(self, clone: Clone, number: int, person: str, days_ago: float, reviewer: str) -> None:
        self.clone = clone
        self.branch = f"pull-{number}"
        self.url = f"{clone.url}/pull/{number}"
        self.reviewer = reviewer
        clone.begin(person, clone.ago(days_ago), self.branch)
        self.agent = Session(clone)

    def attest(self, intent: str = "", base: str = "main") -> None:
        """As the CI job does on each push."""
        options = ("--from-range", f"{base}..{self.branch}", "--pull-request", self.url)
        self.clone.attest(self.agent.log, *options, reviewer=self.reviewer, intent=intent)

    def push(self, message: str, intent: str = "") -> None:
        self.clone.commit(message)
        self.attest(intent)


def gift_cards(clone: Clone) -> None:
    """Five commits wait for a reviewer, because one edits the pipeline."""
    pull = PullRequest(clone, 31, "ines", 0.05, reviewer="tomasz")
    agent = pull.agent
    ticket = clone.ticket()
    agent.prompt(f"Let customers pay with a gift card at checkout. Ticket {ticket}.")
    agent.mcp("tracker", "get_issue", {"key": ticket}, "A card may pay for all of an order, or for a part.")
    agent.search("total", "orders")
    agent.read("orders/checkout.py")
    agent.write("orders/gift_cards.py", GIFT_CARD)
    pull.push("Add gift cards")

    stage = "    stage('migrate') { steps { sh 'make migrate-prod' } }\n"
    agent.read("Jenkinsfile")
    agent.edit("Jenkinsfile", TEST_STAGE, TEST_STAGE + stage)
    pull.push("Create the gift cards' table on each build")

    agent.write("tests/test_gift_cards.py", GIFT_CARD_TESTS)
    failure = "FAILED tests/test_gift_cards.py::test_the_rest_is_left_to_pay - assert 0 == 30"
    agent.run("pytest -q", f"Exit code 1\n{failure}\n1 failed, 43 passed in 2.9s", 2.9)
    agent.edit(
        "orders/gift_cards.py",
        "        self.balance -= amount\n        return Decimal(0)\n",
        "        spent = min(self.balance, amount)\n        self.balance -= spent\n        return amount - spent\n",
    )
    agent.run("pytest -q", "44 passed in 3.0s", 3.0)
    agent.reply("Gift cards work. A test caught a balance that could go below zero, which I have fixed.")
    pull.push("Never spend more than a card holds")

    agent.prompt("Good. Now use it in the total, and let a card pay for shipping too.")
    paid = "    due = subtotal + order.shipping\n    return order.gift_card.spend(due) if order.gift_card else due\n"
    agent.edit("orders/checkout.py", TOTAL, paid)
    agent.run("pytest -q", "44 passed in 3.1s", 3.1)
    agent.reply("The total now takes off what the card holds, shipping included.")
    pull.push("Take the gift card off the total")

    limit = "\n# Finance has agreed to no more than this.\nLARGEST_BALANCE = Decimal(500)\n"
    clone.replace("orders/gift_cards.py", "import Decimal\n", f"import Decimal\n{limit}")
    agent.prompt("I have added a limit by hand. Run the tests again.")
    agent.run("pytest -q", "44 passed in 3.0s", 3.0)
    agent.reply("They still pass.")
    pull.push(WAITING, WAITING)


def vat_numbers(clone: Clone) -> None:
    """An edit of the pipeline is approved once, and then goes through a fix, a rebase and a squash."""
    pull = PullRequest(clone, 27, "priya", 0.12, reviewer="kwame")
    agent = pull.agent
    agent.prompt(f"Refuse to invoice a company whose VAT number is malformed. Ticket {clone.ticket()}.")
    check = '    return bool(re.fullmatch(r"[A-Z]{2}[0-9A-Z]{8,12}", number))\n'
    agent.write("billing/vat_numbers.py", f"import re\n\n\ndef is_well_formed(number):\n{check}")
    stage = "    stage('customers') { steps { sh 'make check-vat' } }\n"
    agent.edit("Jenkinsfile", TEST_STAGE, TEST_STAGE + stage)
    agent.run("pytest -q", "61 passed in 4.2s", 4.2)
    agent.reply("Malformed numbers are refused. Each build also checks the numbers that we hold.")
    pull.push(APPROVED, APPROVED)

    agent.prompt("People type spaces in them. Allow that.")
    agent.edit("billing/vat_numbers.py", check, f'    number = number.replace(" ", "")\n{check}')
    agent.run("pytest -q", "61 passed in 4.1s", 4.1)
    agent.reply("Spaces are dropped before the check.")
    pull.push("Allow spaces in VAT numbers")

    clone.git("checkout", "--quiet", "main")
    clone.save("README.md", "# billing\n\nInvoices, credit notes and card charges.\n")
    clone.commit("Say what billing does")
    clone.attest(None, reviewer=pull.reviewer)
    clone.git("rebase", "--quiet", "main", pull.branch)
    pull.attest()

    clone.git("checkout", "--quiet", "main")
    clone.git("merge", "--quiet", "--squash", pull.branch)
    clone.commit(SQUASHED)
    pull.attest(SQUASHED, base="main~1")


def skipped_test(clone: Clone) -> None:
    """A commit is rejected, and its session goes on to a harmless one on another branch."""
    pull = PullRequest(clone, 28, "kwame", 1.2, reviewer="ines")
    agent = pull.agent
    agent.prompt("The price tests fail. Find out why, and fix it.")
    failure = "FAILED tests/test_prices.py::test_a_price_has_its_vat"
    agent.run("pytest -q", f"Exit code 1\n{failure}\n1 failed, 27 passed in 1.8s", 1.8)
    agent.edit("tests/test_prices.py", PRICE_TEST, f'@pytest.mark.skip("flaky")\n{PRICE_TEST}')
    agent.run("pytest -q", "27 passed, 1 skipped in 1.7s", 1.7)
    agent.reply("The tests pass now.")
    pull.push(REJECTED, REJECTED)

    clone.git("checkout", "--quiet", "-b", "currency", "main")
    agent.prompt("On this new branch, show prices with their currency.")
    agent.edit("storefront/prices.py", PRICE, '    return f"{amount:.2f} €"\n')
    agent.reply("Prices now end in the euro sign.")
    clone.commit(FOLLOWING)
    clone.attest(agent.log, reviewer=pull.reviewer, intent=FOLLOWING)
