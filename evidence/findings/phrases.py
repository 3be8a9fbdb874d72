"""An index of what somebody said, so that looking for a phrase does not read all of it again."""

from collections import defaultdict

MOST_PLACES_TRIED = 1000
LONGEST_BEGINNING = 30


class Phrases:
    """Most sessions never ask, so words are indexed at the first question that follows them."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self._indexed = 0
        self._indexed_beginnings = 0
        self._places: dict[str, list[int]] = defaultdict(list)
        self._beginnings: set[str] = set()

    def add(self, words: list[str]) -> None:
        self.words += words
        self.words.append("")  # no phrase runs on into the next message

    def _catch_up(self) -> None:
        for place in range(self._indexed, len(self.words)):
            self._places[self.words[place]].append(place)
        self._indexed = len(self.words)

    def holds(self, spaced: str) -> bool:
        """Whether these words were said in a row. It looks at the latest places of the rarest one."""
        self._catch_up()
        phrase = spaced.split()
        if not phrase or not self._places.keys() >= set(phrase):
            return False
        offset, rarest = min(enumerate(phrase), key=lambda entry: len(self._places[entry[1]]))
        starts = (place - offset for place in self._places[rarest][-MOST_PLACES_TRIED:])
        return any(self.words[start : start + len(phrase)] == phrase for start in starts if start >= 0)

    def has_word_starting(self, beginning: str) -> bool:
        for word in set(self.words[self._indexed_beginnings :]):
            self._beginnings.update([word[: end + 1] for end in range(min(len(word), LONGEST_BEGINNING))])
        self._indexed_beginnings = len(self.words)
        return beginning[:LONGEST_BEGINNING] in self._beginnings
