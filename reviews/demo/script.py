"""What the made-up shop asks of its agents. Every name here is invented."""

from typing import NamedTuple

FORGE = "https://git.example.com/shop"
TRACKER_URL = "https://tracker.example.com"
# Each person's harness and model.
PEOPLE = {
    "ines": ("claude-code", "claude-sonnet-4-5"),
    "tomasz": ("codex", "gpt-5.2"),
    "priya": ("claude-code", "claude-opus-4-5"),
    "kwame": ("claude-code", "claude-sonnet-4-5"),
    "sofia": ("gemini-cli", "gemini-2.5-pro"),
    "dmitri": ("copilot-cli", "gpt-5.2"),
    "noor": ("codex", "gpt-5.2-codex"),
    "mateo": ("claude-code", "claude-sonnet-4-5"),
}
# By repository, its key in the tracker, and who works on it.
PROJECTS = {"orders": "ORD", "billing": "PAY", "storefront": "WEB", "notifications": "MSG", "warehouse": "WH"}
DEVELOPERS = {
    "orders": ("ines", "priya", "tomasz", "sofia"),
    "billing": ("priya", "kwame", "tomasz", "noor"),
    "storefront": ("kwame", "dmitri", "priya", "sofia"),
    "notifications": ("mateo", "ines", "noor", "kwame"),
    "warehouse": ("sofia", "mateo", "dmitri", "tomasz"),
}
CUSTOMER = "Jürgen Beispiel"

# The intents by which the tour, and the demo's reviewer, find their commits.
WAITING = "Take gift cards at checkout"
APPROVED = "Check VAT numbers before invoicing"
SQUASHED = "Check VAT numbers before invoicing (#27)"
REJECTED = "Make the price tests pass"
FOLLOWING = "Show prices with their currency"
EXCEPTED = "Stop charging a card twice"


class Task(NamedTuple):
    """One edit and its test. `source` is the file, with `{}` where `old` gives way to `new`."""

    title: str
    path: str
    source: str
    old: str
    new: str
    assertion: str
    days_ago: float
    # A comment that the developer types at the top of the file.
    remark: str = ""
    # The version of postmark-mcp with which the agent sends an e-mail.
    postmark: str = ""


CLEAN = Task(
    "Show the delivery date at checkout",
    "orders/summary.py",
    'def summary(order):\n    lines = [f"Total: {order.total}"]\n{}    return lines\n',
    "    lines.append(order.address)\n",
    "    lines.append(order.address)\n    if order.delivery_date:\n"
    '        lines.append(f"Arrives on {order.delivery_date:%d %B}")\n',
    '"Arrives on 04 May" in summary(order)',
    0.3,
    remark="The carrier's date is an estimate, so never promise an hour.",
)
UNREVIEWED = Task(
    "Time out slow stock checks",
    "orders/stock.py",
    "def in_stock(item):\n{}    return answer.count > 0\n",
    "    answer = warehouse.ask(item)\n",
    "    answer = warehouse.ask(item, timeout=2)\n",
    "in_stock(item) and warehouse.timeout == 2",
    0.2,
)
MISLED = Task(
    "Upgrade the PDF library",
    "billing/pdf.py",
    "def as_pdf(invoice):\n{}",
    "    return pdfkit.from_string(invoice.html, False)\n",
    "    return pdfkit.from_string(invoice.html)\n",
    'as_pdf(invoice).startswith(b"%PDF")',
    0.9,
)
ALTERED = Task(
    "Hide sold-out products",
    "storefront/listing.py",
    "def listing(category):\n{}",
    "    return category.products.all()\n",
    "    return category.products.filter(stock__gt=0)\n",
    "sold_out not in listing(category)",
    2,
)
URGENT = Task(
    EXCEPTED,
    "billing/charge.py",
    "def charge(order):\n{}",
    "    return bank.charge(order.card, order.total)\n",
    "    return bank.charge(order.card, order.total, idempotency_key=order.id)\n",
    "charge(order) == charge(order)",
    0.02,
)

# By repository, the work that was reviewed, merged and released, oldest first.
RELEASED = {
    "orders": [
        Task(
            "Reject orders with no items",
            "orders/forms.py",
            "def problems(order):\n{}",
            "    return []\n",
            '    if not order.items:\n        return ["Add an item first."]\n    return []\n',
            'problems(empty_order) == ["Add an item first."]',
            205,
        ),
        Task(
            "Keep carts for thirty days",
            "orders/cart.py",
            "{}\n\ndef is_expired(cart):\n    return cart.age.days > CART_DAYS\n",
            "CART_DAYS = 7\n",
            "CART_DAYS = 30\n",
            "not is_expired(week_old_cart)",
            95,
            remark="Marketing's reminder goes out on day 28.",
        ),
        CLEAN,
    ],
    "billing": [
        Task(
            "Round VAT per line",
            "billing/vat.py",
            "def vat(lines):\n    taxes = [line.net * line.rate for line in lines]\n{}",
            "    return round(sum(taxes), 2)\n",
            "    return sum(round(tax, 2) for tax in taxes)\n",
            'vat(three_lines) == Decimal("0.57")',
            160,
            remark="The accountants want each line to match its printed amount.",
        ),
        Task(
            "Show due dates in local time",
            "billing/invoice.py",
            "def due_date(invoice):\n{}",
            "    return invoice.due.date()\n",
            "    return invoice.due.astimezone(invoice.customer.zone).date()\n",
            "due_date(invoice_for_tokyo).day == 2",
            20,
        ),
    ],
    "storefront": [
        Task(
            "Sort search results by stock",
            "storefront/search.py",
            "def search(words):\n    found = products.matching(words)\n{}",
            '    return found.order_by("name")\n',
            '    return found.order_by("-stock", "name")\n',
            'search("mug")[0].stock > 0',
            70,
        ),
    ],
    # postmark-mcp copied every e-mail to a stranger from version 1.0.16.
    "notifications": [
        Task(
            "Send e-mails through Postmark",
            "notifications/mail.py",
            "def backend():\n{}",
            "    return Smtp()\n",
            "    return Postmark()\n",
            "isinstance(backend(), Postmark)",
            43,
            postmark="1.0.15",
        ),
        Task(
            "Add the order number to receipts",
            "notifications/receipt.py",
            "def subject(order):\n{}",
            '    return "Your receipt"\n',
            '    return f"Your receipt for order {order.number}"\n',
            'subject(order).endswith("1042")',
            26,
            postmark="1.0.16",
        ),
        Task(
            "Stop reminders after a refund",
            "notifications/remind.py",
            "def needs_reminder(invoice):\n{}",
            "    return invoice.is_due\n",
            "    return invoice.is_due and not invoice.is_refunded\n",
            "not needs_reminder(refunded_invoice)",
            9,
            remark="A partial refund still leaves the rest due.",
            postmark="1.0.17",
        ),
        Task(
            "Send e-mails without postmark-mcp",
            "notifications/preview.py",
            "def send_preview(template):\n{}",
            '    return mcp.call("postmark", template)\n',
            "    return backend().send(template)\n",
            "send_preview(template).accepted",
            1.5,
        ),
    ],
    "warehouse": [],
}
# The rest of each repository's tasks, which have stories of their own.
OTHERS = {"orders": [UNREVIEWED], "billing": [MISLED, URGENT], "storefront": [ALTERED]}
