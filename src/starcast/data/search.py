"""Title search for a search box: the matches and then, told apart from them, guesses at a typo.

A title matches if each typed word starts one of its words, or if the words are its first ones with
other spacing. A guess is a title that would match but for an edit or two: a letter that is added,
dropped, changed, or swapped with the next.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

lazy from rapidfuzz import process
lazy from rapidfuzz.distance import OSA

from starcast.data.arrays import Floats
from starcast.data.titles import spellings, words_of

ARTICLES = {"the", "a", "an"}  # which need not be in the title
OPENING_WORDS = 3  # up to so many of a title's first words may be typed with any spacing
ONE_EDIT, TWO_EDITS = 3, 9  # the letters that it takes to allow so many
_SPELT = "two three four five six seven eight nine ten eleven twelve thirteen"
_ROMAN = "ii iii iv v vi vii viii ix"
# Other words by which to find a title's: Rocky II is Rocky 2.
SYNONYMS: dict[str, list[str]] = defaultdict(list)
for _numerals in (_SPELT, _ROMAN):
    for _number, _word in enumerate(_numerals.split(), start=2):
        SYNONYMS[_word].append(str(_number))
        SYNONYMS[str(_number)].append(_word)

Edits = dict[int, int]  # how many each item is from what was typed


class Hit(NamedTuple):
    item: int
    is_guess: bool = False


class Terms:
    """An inverted index: the items that have each term."""

    def __init__(self, terms_by_item: Iterable[Iterable[str]]) -> None:
        self.items: dict[str, list[int]] = defaultdict(list)
        for item, terms in enumerate(terms_by_item):
            for term in set(terms):
                self.items[term].append(item)
        self.terms = sorted(self.items)

    def starting(self, prefix: str) -> Edits:
        first, end = (bisect_left(self.terms, prefix + last) for last in ("", "\U0010ffff"))
        return {item: 0 for term in self.terms[first:end] for item in self.items[term]}

    def near(self, typed: str, max_edits: int) -> Edits:
        found = process.extract(
            typed, self.terms, scorer=OSA.distance, score_cutoff=max_edits, limit=None
        )
        # The nearest term comes last, so that it counts.
        return {item: int(edits) for term, edits, _ in found[::-1] for item in self.items[term]}


class TitleSearch:
    def __init__(self, titles: Sequence[str | None]) -> None:
        names = [spellings(title or "") for title in titles]
        self.words = Terms(_with_synonyms(words_of(title or "")) for title in titles)
        # These two hold words with no spaces between them.
        self.names = Terms(map("".join, own) for own in names)
        self.openings = Terms(_openings(own) for own in names)

    def find(self, typed: str, popularity: Floats) -> list[Hit]:
        """By the number of edits. Whole titles then come first, and then the most popular."""
        words = words_of(typed)
        if not words:
            return []
        joined = "".join(words)
        max_edits = _max_edits(joined)
        whole = self.names.near(joined, max_edits)
        edits = _fewest(whole, self.openings.near(joined, max_edits), self._by_words(words))
        has_match = 0 in edits.values()
        # Beside a match, only a near miss of a whole title is worth a guess.
        items = [item for item, n in edits.items() if not (has_match and n and item not in whole)]
        items.sort(key=lambda x: (edits[x], whole.get(x) != edits[x], -popularity[x], x))
        return [Hit(item, edits[item] > 0) for item in items]

    def _by_words(self, words: list[str]) -> Edits:
        """The items that have all the words, in any order."""
        words = [word for word in words if word not in ARTICLES] or words
        max_edits = _max_edits("".join(words))
        total: Edits | None = None
        for word in dict.fromkeys(words):
            own = self.words.near(word, min(max(_max_edits(word), 1), max_edits))
            if not re.fullmatch(r"\d\d?", word):  # a sequel's number starts no year
                own |= self.words.starting(word)
            total = own if total is None else {x: total[x] + own[x] for x in own if x in total}
            total = {item: edits for item, edits in total.items() if edits <= max_edits}
            if not total:
                break
        return total or {}


def _max_edits(typed: str) -> int:
    if typed.isdigit():  # another number is another item
        return 0
    return (len(typed) >= ONE_EDIT) + (len(typed) >= TWO_EDITS)


def _with_synonyms(words: list[str]) -> list[str]:
    return words + [synonym for word in words for synonym in SYNONYMS.get(word, ())]


def _openings(names: list[list[str]]) -> Iterator[str]:
    for words in names:
        yield from accumulate(words[:OPENING_WORDS])


def _fewest(*alternatives: Edits) -> Edits:
    fewest: Edits = {}
    for alternative in alternatives:
        for item, edits in alternative.items():
            fewest[item] = min(edits, fewest.get(item, edits))
    return fewest
