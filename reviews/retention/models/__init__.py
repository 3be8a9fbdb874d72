from reviews.retention.models.deletions import AppliedEntry, CopyOutcome, Deletion, Redaction, Residue
from reviews.retention.models.keeping import Hold, Inventory, Restriction, Rule
from reviews.retention.models.requests import AbstractItem, Erasure, EventsItem, Item, Survey, Tally

__all__ = [
    "AbstractItem",
    "AppliedEntry",
    "CopyOutcome",
    "Deletion",
    "Erasure",
    "EventsItem",
    "Hold",
    "Inventory",
    "Item",
    "Redaction",
    "Residue",
    "Restriction",
    "Rule",
    "Survey",
    "Tally",
]
