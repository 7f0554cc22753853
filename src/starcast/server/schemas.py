"""The API's requests and replies. They are its documentation and its limits."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StringConstraints,
    create_model,
)

from starcast.io.tabular.times import MAX_SECONDS
from starcast.server.tracking import COUNT_DAYS

MAX_ROWS, MAX_HISTORY, MAX_LISTED, MAX_N = 10_000, 5000, 100_000, 1000
MAX_TEXT, MAX_VALUES = 20_000, 4096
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
Control = Annotated[bool, Field(description="Whether it is the control group's popular list.")]
ListId = Annotated[str, Field(description="Name it in an event or rating that the list leads to.")]
NextPage = Annotated[str | None, Field(description="Give it as `page`. None at the list's end.")]
LongText = Annotated[str, StringConstraints(max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]
Value = LongText | StrictBool | StrictInt | Annotated[Number, Field(ge=-1e30, le=1e30)]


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
    page: str | None = Field(None, max_length=8 * MAX_N, description="The last reply's `next`.")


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


class AudienceRequest(Request):
    item: Text = Field(description="An id or a title.")
    n: Length = 10
    at: At = "now"
    seen: bool | None = None

    @property
    def is_costly(self) -> bool:
        return True


class Period(Request):
    days: int = Field(30, ge=1, le=COUNT_DAYS, description="Up to today, in UTC.")


class UserRequest(Request):
    user: Text


class EventsRequest(UserRequest):
    n: int = Field(MAX_N, ge=1, le=MAX_LISTED, description="How many of the newest.")


class DeleteRequest(UserRequest):
    item: Text | None = Field(
        None, description="An id or a title. Without it, all the user's ratings and events."
    )


class Pair(Request):
    user: Id
    item: Id
    timestamp: Time | None = None


class Response(Pair):
    item: Id = Field(description="An id or a title.")
    list_id: str | None = Field(None, max_length=500, description="Of the list that led to it.")


class Rating(Response):
    rating: Number


class Event(Response):
    weight: Number | None = Field(None, ge=0, le=1e12)
    type: Text | None = Field(None, description="Such as `view`, `purchase` or `dismiss`.")


class Pairs(Request):
    pairs: list[Pair] = Field(max_length=MAX_ROWS)


class NewRatings(Request):
    ratings: list[Rating] = Field(max_length=MAX_ROWS)


class NewEvents(Request):
    events: list[Event] = Field(max_length=MAX_ROWS)


class NewItem(Request):
    """What is left out stays as it was, and null clears a title or an attribute."""

    item: Id
    title: Annotated[LongText, Field(max_length=2000)] | None = None
    available: StrictBool | None = Field(None, description="False withdraws it from all lists.")
    attributes: dict[Text, Value | Annotated[list[Value], Field(max_length=MAX_VALUES)] | None] = (
        Field({}, description="Text, numbers, lists of tags, or a vector.")
    )


class NewItems(Request):
    items: list[NewItem] = Field(max_length=MAX_ROWS)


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


class StoredEvent(Item):
    user: str | int
    weight: float | None
    timestamp: float | None
    type: str | None


class Prospect(BaseModel):
    item: str | int
    rank: int
    user: str | int
    score: float


class Rate(BaseModel):
    lists: int
    responses: int = Field(description="The lists that an event or a rating has named.")
    rate: float | None


class DayRate(Rate):
    day: str


class ModelRate(Rate):
    model: str = Field(description="Its `version`.")
    first_day: str
    last_day: str


class Experiment(BaseModel):
    share: float
    model: Rate
    popular: Rate
    lift: float | None = Field(description="0.2 is a rate 20% higher. None with too few responses.")
    low: float | None = Field(description="Of the lift's 95% interval.")
    high: float | None
    significant: bool = Field(description="Whether that interval leaves out 0.")


class Statistics(Rate):
    days: list[DayRate]
    models: list[ModelRate]
    control: Experiment | None


class About(BaseModel):
    model: str
    version: str = Field(description="Its file's checksum.")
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


class ItemsWritten(Written):
    added: int = Field(description="How many were new to the catalogue.")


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
