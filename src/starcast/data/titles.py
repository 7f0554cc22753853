"""Titles as people type them: in any case, without accents, the year or a leading article."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

lazy from rapidfuzz import fuzz, process

_ARTICLE = "(?:the|an?|l[aeo]s?|l'|il|el|der|die|das)"
_OUTER_ARTICLE = re.compile(rf"^{_ARTICLE}\s+|, {_ARTICLE}(?=$|:)")
_ENTITY = re.compile(r"&#?\w{1,8};")  # as in titles that were scraped from HTML
_SILENT = re.compile("['\u2019.\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")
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
        key = _key(_ASIDE.sub("", typed))
        found = process.extract(key, self.keys, scorer=fuzz.WRatio, limit=10 * n, score_cutoff=60)
        found.sort(key=lambda each: -each[1] - fuzz.ratio(key, each[0]))
        starting = [item for item, own in enumerate(self.keys) if key and own.startswith(key)]
        return list(dict.fromkeys(starting + [item for _, _, item in found]))[:n]

    def _named(self, typed: str) -> list[int]:
        key = _key(typed)
        return (self.tiers[1].get(key) or self.tiers[2].get(key) or []) if key else []


def words_of(title: str) -> list[str]:
    """In lower case, without accents and punctuation."""
    return _words(_folded(title))


def spellings(title: str) -> list[list[str]]:
    """The words of a title less its brackets, without its article and with it at either end."""
    name = _folded(_ASIDE.sub("", title))
    articles = [word for article in _OUTER_ARTICLE.findall(name) for word in _words(article)]
    bare = _words(_OUTER_ARTICLE.sub("", name))
    return [bare, articles + bare, bare + articles] if articles else [bare]


def _key(title: str) -> str:
    return " ".join(_words(_OUTER_ARTICLE.sub("", _folded(title))))


def _folded(title: str) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), title)
    letters = unicodedata.normalize("NFKD", text.casefold().replace("&", " and "))
    return letters.replace("...", " ").strip()


def _words(folded: str) -> list[str]:
    return _WORD.findall(_SILENT.sub("", folded))
