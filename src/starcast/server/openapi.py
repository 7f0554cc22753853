"""The API's description, with examples that work on the served model.

The description is open to anyone, so its examples name only what the reader's token may see.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from starcast.server.middleware import OPEN
from starcast.server.service import Service

MADE_UP_ID = 999_999_999  # the examples that write or delete must touch nothing real
NEED_RATINGS = {"get /api/ratings", "post /api/ratings"}
NEED_PREDICTIONS = {"post /api/predict"}
NEED_A_RANKER = {"get /api/similar", "get /api/explain", "get /api/audience"}

Json = dict[str, Any]


@dataclass(frozen=True)
class Examples:
    """The defaults are for a reader with no token, and say nothing of the model."""

    user: str | int = 1
    item: str | int = 1
    rating: float | None = 5
    by: str = "relevance"

    @classmethod
    def of(cls, service: Service, is_public: bool) -> Self:
        trained = service.trained
        access = service.public_access if is_public else service.full_access
        rating = float(trained.levels.values[-1]) if trained.ratings else None
        examples = cls(rating=rating, by=service.orders[0])
        if access.popularity.any():
            item = int(access.popularity.argmax())
            examples = replace(examples, item=trained.items.labels()[item])
        return examples if is_public else replace(examples, user=_active_user(service))

    def requests(self) -> dict[str, Json]:
        """Each operation's body, or else its query."""
        user, item = self.user, self.item
        rated = {"item": item} if self.rating is None else {"item": item, "rating": self.rating}
        return {
            "get /api/recommend": {"user": user, "by": self.by, "track": False},
            "post /api/recommend": {"history": [rated], "n": 10, "by": self.by, "track": False},
            "post /api/predict": {"pairs": [{"user": user, "item": item}]},
            "get /api/similar": {"item": item},
            "get /api/explain": {"user": user, "item": item},
            "get /api/audience": {"item": item},
            "put /api/items": {"items": [{"item": MADE_UP_ID, "title": "New", "available": False}]},
            "get /api/events": {"user": user},
            "get /api/ratings": {"user": user},
            "post /api/ratings": {"ratings": [{"user": MADE_UP_ID, **rated}]},
            "post /api/events": {"events": [{"user": MADE_UP_ID, "item": item}]},
            "delete /api/ratings": {"user": MADE_UP_ID},
        }


def document(generated: Json, service: Service | None, is_public: bool) -> Json:
    """FastAPI's, with the token and examples, and without what the model would refuse."""
    result = deepcopy(generated)
    result["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    requests = (Examples.of(service, is_public) if service else Examples()).requests()
    refused = _refused_by(service) if service else set()
    for path, operations in result["paths"].items():
        for method, operation in list(operations.items()):
            if f"{method} {path}" in refused:
                del operations[method]
            elif path not in OPEN:
                operation["security"] = [{"token": []}]
                _set_example(operation, requests.get(f"{method} {path}", {}))
    result["paths"] = {path: each for path, each in result["paths"].items() if each}
    return result


def _active_user(service: Service) -> str | int:
    """One of the first who has enough of a history for an explanation, and is not deleted."""
    users = service.trained.users.labels().head(20).to_list()
    return next(
        (user for user in users if len(service.query([str(user)])[0].history) > 1), users[0]
    )


def _refused_by(service: Service) -> set[str]:
    needs = [
        (NEED_RATINGS, bool(service.trained.ratings)),
        (NEED_PREDICTIONS, "rating" in service.orders),
        (NEED_A_RANKER, "relevance" in service.orders),
    ]
    return {operation for operations, is_met in needs if not is_met for operation in operations}


def _set_example(operation: Json, example: Json) -> None:
    if "requestBody" in operation and example:
        operation["requestBody"]["content"]["application/json"]["example"] = example
    for parameter in operation.get("parameters", ()):
        if (value := example.get(parameter["name"])) is not None:
            parameter["example"] = value if isinstance(value, bool) else str(value)
