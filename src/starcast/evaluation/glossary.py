"""The measures and terms of the HTML reports, for a reader who is new to them."""

import re
from collections.abc import Iterable, Iterator

TERMS = {
    "RMSE": "Root mean squared error of the predicted ratings, in the ratings' unit. A large miss "
    "counts for more. Lower is better.",
    "MAE": "Mean absolute error: how far a prediction is from the rating, on average. Lower is "
    "better.",
    "MAE of the median": "The same, for the median of each predicted distribution.",
    "Log loss": "The mean of −ln(the probability that was given to the true rating). Lower is "
    "better.",
    "In the 80% interval": "The share of ratings inside their predicted 80% interval. It should be "
    "80%, or somewhat more where a scale has few levels.",
    "Calibration error": "The mean gap between a rating's stated probability and how often it came "
    "true. 0 is perfect.",
    "NDCG": "Normalised discounted cumulative gain: a list's hits, which count for more near its "
    "top, over the most that were possible. From 0 to 1; higher is better.",
    "Recall": "The share of a user's possible hits that are on their list. Higher is better.",
    "Precision": "The share of a list that is hits. Higher is better.",
    "MAP": "Mean average precision: the precision down to each hit, summed, over the most hits "
    "that were possible. Higher is better.",
    "MRR": "Mean reciprocal rank: 1 over the place of the first hit. Higher is better.",
    "Hit rate": "The share of lists with at least one hit. Higher is better.",
    "Catalogue coverage": "The share of the items that are on some list.",
    "Popularity bias": "The mean share of users who had a listed item. The lower it is, the less "
    "obvious the lists are.",
    "Beyond noise": "Whether the gap's 95% interval leaves out 0.",
    "λ": "The ordinal cost's share of the training cost. That cost knows that ratings are in "
    "order, so that 4 is a nearer miss of 5 than 1 is.",
    "±": "After an error, its standard deviation over the seeds, which a plot shows as a band. "
    "After a gap, half of its 95% interval.",
}


def first_uses(texts: Iterable[str]) -> Iterator[dict[str, str]]:
    """For each text, the terms that no earlier one has, with their meanings."""
    left = dict(TERMS)
    for text in texts:
        used = [term for term in left if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text)]
        yield {term: left.pop(term) for term in used}
