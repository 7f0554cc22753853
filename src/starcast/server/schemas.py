"""The API's requests and replies. They are its documentation and its limits."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    create_model,
)

from starcast.io.tabular.times import MAX_SECONDS

MAX_ROWS, MAX_HISTORY, MAX_LISTED, MAX_N = 10_000, 5000, 100_000, 1000
FEW_ROWS, SHORT_LIST = 200, 25  # past either, a request is costly


def _seconds(moment: float | datetime) -> float | None:
    """A date with no zone is in UTC, and a number that is too large for seconds is milliseconds.

    0 is no time: it is what clients send for a field that nobody has set.
    """
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() or None
    return (moment if abs(moment) < MAX_SECONDS else moment / 1000) or None


Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$"),
]
Id = Annotated[Text | StrictInt, AfterValidator(str), Field(examples=["42"])]
Number = Annotated[float, Field(strict=True)]
Time = Annotated[
    Annotated[Number, Field(ge=-1e10, le=1e14)] | datetime,
    AfterValidator(_seconds),
    Field(description="Seconds since 1970, or a date such as 2024-01-31T18:30:00Z. 0 is none."),
]
Length = Annotated[int, Field(ge=1, le=MAX_N, description="The length of the list.")]
At = Annotated[Text | Number, Field(description="The moment: `now`, `last` or a time.")]
Listed = Annotated[list[Id] | None, Field(max_length=MAX_LISTED, description="Ids or titles.")]
Personal = Annotated[
    bool, Field(description="Whether it rests on any rating or event. If not, it is everyone's.")
]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @property
    def is_costly(self) -> bool:
        """Whether it may take many times as long as a plain list."""
        values = vars(self)
        rows = sum(len(value) for value in values.values() if isinstance(value, list))
        return rows > FEW_ROWS or values.get("n", 0) > SHORT_LIST


class Filters(Request):
    n: Length = 10
    only: Listed = None
    exclude: Listed = None
    where: list[Text] = Field([], max_length=20, description="Such as `genre=Comedy`.")


class ListRequest(Filters):
    by: Literal["relevance", "rating"] = "relevance"
    at: At = "now"
    liked: float | None = Field(None, description="The lowest rating that is a like.")
    variety: float = Field(0, ge=0, le=1)
    seen: bool | None = Field(None, description="Let in items that the user has only events of.")
    details: bool = Field(
        False, description="Add `probabilities`, `because` and `tags`; up to an `n` of 50."
    )
    track: bool = Field(True, description="Count this list in the statistics.")


class UserListRequest(ListRequest):
    user: Text


class Interaction(Request):
    item: Id = Field(description="An id or a title.")
    rating: Number | None = None
    timestamp: Time | None = None


class AnyListRequest(ListRequest):
    user: Id | None = None
    history: list[Interaction] | None = Field(None, max_length=MAX_HISTORY)


class SimilarRequest(Filters):
    item: Text = Field(description="An id or a title.")


class Search(Request):
    q: str = Field("", max_length=200, description="Words of a title. None gives the most popular.")
    n: Length = 10


class ExplainRequest(Request):
    user: Text
    item: Text = Field(description="An id or a title.")
    n: Length = 3
    at: At = "now"


class UserRequest(Request):
    user: Text


class DeleteRequest(UserRequest):
    item: Text | None = Field(
        None, description="An id or a title. Without it, all the user's ratings and events."
    )


class Pair(Request):
    user: Id
    item: Id
    timestamp: Time | None = None


class Rating(Pair):
    item: Id = Field(description="An id or a title.")
    rating: Number


class Event(Pair):
    item: Id = Field(description="An id or a title.")
    weight: Number | None = Field(None, ge=0, le=1e12)
    type: Text | None = Field(None, description="Such as `view`, `purchase` or `dismiss`.")


class Pairs(Request):
    pairs: list[Pair] = Field(max_length=MAX_ROWS)


class NewRatings(Request):
    ratings: list[Rating] = Field(max_length=MAX_ROWS)


class NewEvents(Request):
    events: list[Event] = Field(max_length=MAX_ROWS)


class Item(BaseModel):
    item: str | int
    title: str | None = None


class Found(Item):
    guess: bool = Field(description="Whether its title is only close to what was typed.")
    tags: list[str]


class Similar(Item):
    source: str | int
    rank: int
    score: float


class Reason(Item):
    rank: int
    rating: float | None
    effect: float


class Recommendation(Item):
    user: str | int
    rank: int
    score: float
    prediction: float | None = Field(description="None from a model of events alone.")
    basis: str
    probabilities: dict[str, float] | None = None
    because: list[Reason] | None = None
    tags: list[str] | None = None


class Prediction(BaseModel, extra="allow"):
    """With the chance of each level: `p_1`, `p_1.5` and so on."""

    user: str | int
    item: str | int
    prediction: float
    basis: str
    median: float
    sd: float
    low: float
    high: float


class Stored(Item):
    user: str | int
    rating: float
    timestamp: float | None


class About(BaseModel):
    model: str
    items: int
    first_item: str = Field(description="Its id and title, by which to tell catalogues apart.")
    scale: list[float]
    levels: list[float] = Field(description="Empty for a model of events alone.")
    facets: dict[str, list[str]]
    titles: bool = Field(description="Whether items have titles.")
    orders: list[str] = Field(description="The values of `by` that it can make lists with.")
    variety: bool = Field(description="Whether its lists take `variety`.")
    public: bool = Field(description="Whether the token is the public one.")


class Written(BaseModel):
    stored: int
    notes: list[str] = Field([], description="On any rows that do not count at once, and why.")


class Deleted(BaseModel):
    deleted: bool = Field(description="Whether there was anything to delete.")
    notes: list[str] = []


class Fault(BaseModel):
    detail: str


def reply(**fields: Any) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. Replies come from tables, and are not checked on their way out."""
    (name, kind), *_ = fields.items()
    title = getattr(kind, "__args__", [kind])[0].__name__.title() + name.title()
    typed: dict[str, Any] = {key: (value, ...) for key, value in fields.items()}
    return {200: {"model": create_model(title, **typed)}}
