"""The search box's search: matches, and guesses that are marked as such."""

import numpy as np
import polars as pl
import pytest

from starcast.data.catalogue import Catalogue
from starcast.data.features import ID, TITLE
from starcast.data.ids import Ids

TITLES = [  # the most popular first
    "Star Wars: Episode IV - A New Hope (1977)",
    "Matrix, The (1999)",
    "Die Hard 2 (1990)",
    "Die Hard (1988)",
    "Jaws (1975)",
    "Rocky (1976)",
    "Rocky II (1979)",
    "Rocky Road (2000)",
    "Godfather, The (1972)",
    "Twelve Monkeys (1995)",
    "Misérables, Les (1995)",
    "Broken Arrow (1996)",
    "Laws of Gravity (1992)",
    "And God Created Woman (Et Dieu&#8230;Créa la Femme) (1956)",
    "11 Harrowhouse (1974)",
]


def search(typed, titles=TITLES):
    """The items' places, each with a question mark if it is a guess."""
    ids = pl.Series([str(place) for place in range(len(TITLES))])
    catalogue = Catalogue.of(Ids(ids), titles and pl.DataFrame({ID: ids, TITLE: titles}))
    hits = catalogue.search(typed, np.arange(len(ids), 0.0, -1))
    return " ".join(f"{hit.item}{'?' * hit.is_guess}" for hit in hits)


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("wars sta", "0"),
        ("starwars", "0"),
        ("star wars 4", "0"),
        ("god father", "8"),
        ("the matrix 1999", "1"),
        ("die hard", "3 2"),
        ("rocky 2", "6 5?"),
        ("12 monkeys", "9"),
        ("les miserables", "10"),
        ("dieu crea", "13"),
        ("11", "14 11"),
        ("star wras", "0?"),
        ("die had", "3? 2?"),
        ("teh matrix", "1?"),
        ("brokenxarrow", "11?"),
        ("laws", "12 4?"),
        ("frozen", ""),
        ("zzzzqqq", ""),
        ("8230", ""),
        ("broken promise", ""),
        ("?!", ""),
    ],
)
def test_matches_come_before_guesses(typed, found):
    assert search(typed) == found


def test_no_text_gives_the_most_popular():
    assert search(" ") == " ".join(map(str, range(len(TITLES))))


def test_without_titles_ids_match_by_their_start():
    assert search("1", titles=None) == "1 10 11 12 13 14"
