"""A small generated set of film ratings, with made-up titles whose genres show."""

from itertools import product

import numpy as np
import polars as pl

from starcast.data.random import seeded_rng
from starcast.data.ratings import DAY, HOUR

N_USERS = 2000

# Each genre's titles are every one of its patterns with every one of its words.
FIRST_EVENING = 1_704_132_000  # 18:00 on 1 January 2024
GENRES = {
    "Space": (
        "Starship {}; The {} Nebula; Orbit of {}; Last Rocket to {}; Robots of {}",
        "Veldra; Kepthos; Zyrane; Oberix; Talvo; Quorra Minor; Helix Nine; Nuvar",
    ),
    "Horror": (
        "The Haunting of {}; Screams at {}; The {} Curse; Ghouls of {}; Blood Moon over {}",
        "Crowmarsh; Wither Lane; Grimsley Hall; Ashpit Farm; Mournwood; Rook Cellar; Dreadmere; "
        "Hagstone",
    ),
    "Romance": (
        "A Kiss in {}; Love Letters from {}; Our {} Wedding; Two Hearts in {}; Sweethearts of {}",
        "Bellavita; Rosewick; Port Amelie; Lilac Bay; Montclaire; Sorella; Honeyford; Valdamor",
    ),
    "Cartoon": (
        "{} the Bunny; {} and the Magic Balloon; {}'s Big Picnic; Bedtime for {}; {} the Puppy",
        "Pipkin; Wobbles; Doodlebop; Fizzy; Mr Nibbs; Tumbly; Snickle; Boppo",
    ),
    "Western": (
        "Showdown at {}; The Sheriff of {}; Stagecoach to {}; Outlaws of {}; Six Guns for {}",
        "Dust Fork; Mule Gulch; Cinder Mesa; Rattler Pass; Tin Creek; Buzzard Flats; Dry Spur; "
        "Fort Hatchet",
    ),
    "Crime": (
        "The {} Heist; Inspector {} Investigates; The {} Alibi; Who Shot {}?; The Case Against {}",
        "Varga; Malloy; Castellan; Drummond; Okoro; Lindqvist; Marchetti; Quill",
    ),
}


def films() -> pl.DataFrame:
    """`item, title, genre`."""
    rows = [
        (pattern.format(word), genre)
        for genre, (patterns, words) in GENRES.items()
        for pattern, word in product(patterns.split("; "), words.split("; "))
    ]
    table = pl.DataFrame(rows, ["title", "genre"], orient="row")
    return table.select(pl.int_range(1, pl.len() + 1).alias("item"), pl.all())


def ratings(seed: int = 0) -> pl.DataFrame:
    """Stars from 1 to 5. People differ in their liking for each genre, and watch what they like."""
    rng = seeded_rng(seed, "sample")
    genres = np.unique(films()["genre"].to_numpy(), return_inverse=True)[1]
    affinity = rng.normal(size=(N_USERS, len(GENRES)))[:, genres]  # users × items
    item_biases = rng.normal(0, 0.35, len(genres))
    activity = rng.lognormal(0, 0.5, (N_USERS, 1))
    popularity = rng.lognormal(item_biases, 0.4)
    chance_of_rating = 0.12 * (activity * popularity) * np.exp(0.4 * affinity)
    users, items = np.nonzero(rng.random(affinity.shape) < chance_of_rating)
    user_biases = rng.normal(0, 0.3, N_USERS)
    means = 3.1 + user_biases[users] + item_biases[items] + 0.85 * affinity[users, items]
    stars = rng.normal(means, 0.5).round().clip(1, 5).astype(int)
    return pl.DataFrame({"user": users + 1, "item": items + 1, "rating": stars})


def events(seed: int = 0) -> pl.DataFrame:
    """Plays of the films that people like. They watch in the evenings, a genre at a time."""
    rng = seeded_rng(seed, "sample events")
    liked = ratings(seed).filter(pl.col("rating") >= 3).join(films(), "item", maintain_order="left")
    days = rng.integers(0, 300, (N_USERS + 1, len(GENRES)))
    genres = liked["genre"].cast(pl.Enum(list(GENRES))).to_physical().to_numpy()
    days = days[liked["user"].to_numpy(), genres] + rng.integers(0, 30, len(liked))
    times = FIRST_EVENING + DAY * days + rng.integers(0, 4 * HOUR, len(liked))
    return liked.select("user", "item", timestamp=times).sort("timestamp", "user", "item")
