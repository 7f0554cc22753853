"""Titles as people type them: in any case, without accents, the year or a leading article."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

_ARTICLE = "(?:the|an?|l[aeo]s?|l'|il|el|der|die|das)"
_ASIDE = re.compile(r"(?<!\s)\s*+\(([^()]*)\)")
_SERIES = re.compile(r"\([^()]*#[\d.-]+\)$")  # as Goodreads writes it: (Dune, #1)
_YEAR = re.compile(r"(?<![\s,])[\s,]*+\(?\b([12]\d{3})\)?$")


class Titles:
    def __init__(self, titles: Sequence[str | None]) -> None:
        self.titles, self.keys = titles, [_key(_ASIDE.sub("", title or "")) for title in titles]
        # In tiers: the whole title, the title less its brackets, and another name in brackets.
        self.tiers: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
        for item, title in enumerate(titles):
            if title:
                self.tiers[0][title.casefold()].append(item)
                self.tiers[1][self.keys[item]].append(item)
                for aside in filter(lambda text: not text.isdigit(), _ASIDE.findall(title)):
                    self.tiers[2][_key(aside.removeprefix("a.k.a. "))].append(item)

    def matches(self, typed: str) -> list[int]:
        """The items that have this title."""
        if found := self.tiers[0].get(typed.casefold()) or self._named(typed):
            return found
        if _SERIES.search(typed):
            return self._named(_SERIES.sub("", typed))
        year = _YEAR.search(typed)
        named = self._named(_ASIDE.sub("", _YEAR.sub("", typed)))
        return [item for item in named if year and f"({year[1]})" in (self.titles[item] or "")]

    def nearest(self, typed: str, n: int) -> list[int]:
        """The items whose titles are most like this, or hold it."""
        from rapidfuzz import fuzz, process

        key = _key(_ASIDE.sub("", typed))
        found = process.extract(key, self.keys, scorer=fuzz.WRatio, limit=10 * n, score_cutoff=60)
        found.sort(key=lambda each: -each[1] - fuzz.ratio(key, each[0]))
        starting = [item for item, own in enumerate(self.keys) if key and own.startswith(key)]
        return list(dict.fromkeys(starting + [item for _, _, item in found]))[:n]

    def holding(self, typed: str) -> list[int]:
        """The items that have, for each word typed, a word that starts with it."""
        starts = [f" {word}" for word in _key(typed).split()]
        return [item for item, words in enumerate(self._words) if all(x in words for x in starts)]

    @cached_property
    def _words(self) -> list[str]:
        return [f" {_key(title or '')} the a" for title in self.titles]

    def _named(self, typed: str) -> list[int]:
        key = _key(typed)
        return (self.tiers[1].get(key) or self.tiers[2].get(key) or []) if key else []


def _key(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title.casefold().replace("&", " and ")).strip()
    bare = re.sub(rf"^{_ARTICLE}\s+|, {_ARTICLE}(?=$|:)|['\u2019.\u0300-\u036f]", "", letters)
    return " ".join(re.findall(r"[^\W_]+", bare))
