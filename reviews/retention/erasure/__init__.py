"""A person's request to erase their data, or to have a copy of it.

An officer proposes it (`actions`), a job finds the logs (`search`), a second officer reads what would go (`preview`)
and approves, and a job carries it out (`tasks`), through `reviews.retention.deletion`. `letter` tells the person.
"""
