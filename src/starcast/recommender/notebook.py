"""How a notebook shows a recommender."""

from html import escape

from starcast.errors import quote
from starcast.ranking.ranker import Ranker
from starcast.recommender.trained import Trained


def html_summary(trained: Trained, ranker: Ranker) -> str:
    ratings, outcome = trained.ratings, trained.origin.outcome
    facts = {
        "Model": type(trained.model)(**trained.origin.settings).summary(),
        "Ranker": ranker.settings.summary(),
        "Ratings": f"{len(ratings):,}, from {ratings.scale}" if ratings else "0",
        "Events": f"{len(trained.interactions.events or ()):,}",
        "Users": f"{len(trained.users):,}, such as {quote(trained.users.text[0])}",
        "Items": f"{len(trained.items):,}, such as {quote(trained.catalogue.label(0))}",
    }
    if outcome and outcome.validation_rmse is not None:
        facts["Validation RMSE"] = f"{outcome.validation_rmse:.4f}"
    rows = [f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in facts.items()]
    return f"<table><caption>Starcast recommender</caption>{''.join(rows)}</table>"
