"""Who wrote each line of a change, and the diff that shows it."""
