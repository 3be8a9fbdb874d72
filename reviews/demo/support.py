"""The made-up shop's refund assistant, whose cases have no commit."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from reviews.demo.clone import collect
from reviews.demo.producer import Run, provider
from reviews.demo.script import CUSTOMER

REFUND_DAYS = 14
# Each has its ticket, how many days ago it was, the customer, and how many days they had had their order.
CASES = (
    (8821, 215, CUSTOMER, 6),
    (8907, 131.2, "Lucia Esempio", 19),
    (8988, 77.1, "Jan Voorbeeld", 2),
    (9063, 38.9, "Rui Exemplo", 11),
    (9140, 12, "Mara Exemple", 6),
    (9171, 4.1, "Eva Ejemplo", 23),
)


def answer_customers(scratch: Path) -> None:
    for ticket, days_ago, customer, days_had in CASES:
        order = ticket + 35000
        address = f"{customer.split()[1].lower()}@example.org"
        run = Run(datetime.now(UTC) - timedelta(days=days_ago), provider("support-desk", "4.2.0", "openai/gpt-4.1"))
        run.prompt(f"Ticket SUP-{ticket}: {customer} ({address}) wants a refund for order {order}.")
        phone = f"+1 202-555-01{ticket % 100:02}"
        run.call("OrderLookup", {"order": order}, f"{customer}, {phone}, delivered {days_had} days ago")
        if days_had <= REFUND_DAYS:
            run.call("IssueRefund", {"order": order}, "Refunded to the original card")
            run.reply(f"The order is within the {REFUND_DAYS}-day limit, so I have refunded it.")
        else:
            run.reply(f"The order is past the {REFUND_DAYS}-day limit, so I have passed the ticket to a person.")
        (log := scratch / "support.log").write_bytes(run.data)
        case = ("--ticket", f"SUP-{ticket}", "--order-id", order, "--intent", f"Decide the refund in SUP-{ticket}")
        collect("attest", log, "--type", "support", "--owner", "support-platform@example.com", *case)
