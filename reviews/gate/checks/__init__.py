"""What other features add to a case before the rules see it, one module each. `cases.CHECKS` lists them.

A check changes a batch of cases in place, with a fixed number of queries.
"""
