"""Where commits went: the history of each repository, its tags, what was built from it, and what runs where."""
