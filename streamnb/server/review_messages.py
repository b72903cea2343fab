"""What the review page sends to the server, and what it gets back."""

from typing import Annotated

from msgspec import Meta, Struct

from streamnb.server.marks import Field

Name = Annotated[str, Meta(pattern=r"\S", max_length=512)]
NameOrEmpty = Annotated[str, Meta(max_length=512)]
Key = Annotated[str, Meta(pattern=r"^[0-9a-f]{24}$", max_length=24)]
Keys = Annotated[list[Key], Meta(max_length=1_000)]


class Asking(Struct, forbid_unknown_fields=True):
    """A reviewer's request for items."""

    session: Name
    """Any name that is this reviewer's alone."""
    count: Annotated[int, Meta(ge=0, le=20)] = 1
    held: Keys = []
    skipped: Keys = []
    answered: Annotated[dict[Key, NameOrEmpty], Meta(max_length=1_000)] = {}
    """Their latest items, each with the labeler that they answered it as."""


class Guess(Struct):
    """What the model now says of an item."""

    against: str | None
    probabilities: list[tuple[str, float]]
    """The likeliest classes, in order."""


class Shown(Struct):
    """An item of the queue. An audit has no guess and no marks, which would sway its label."""

    key: str
    """Names it in the queue."""
    id: str
    tenant: str
    audit: bool
    at: float
    fields: list[Field]
    guess: Guess | None


class Overruling(Struct):
    """The statement that holds in place of a reviewer's. Without a label, it is a retraction."""

    labeler: str
    label: str | None


class Offer(Struct):
    """The answer to a request for items."""

    items: list[Shown]
    gone: list[str]
    """Those that were held, and have left the queue or gone to another reviewer."""
    overruled: dict[str, Overruling]
    """Those that were answered, and whose labels others have since replaced or retracted."""
    length: int
    model: str
    classes: list[str]
    own_classes: dict[str, list[str]]
    """In a queue of all tenants: for each new or held item, the classes of its tenant."""
    takes_new_classes: bool
    labeler: str | None
    """Whom the proxy has signed in."""
    has_tenants: bool
    tenant: str | None
    """The one whose queue this is. Null for all."""
    now: float
    """The server's clock, by which answers are dated."""


class Original(Struct, forbid_unknown_fields=True):
    """An item as it was shown, by which an undo puts it back in the queue."""

    audit: bool
    at: float
    event: dict[str, str]


class Answer(Struct, forbid_unknown_fields=True):
    """A reviewer's label. With none, their last label of this id is undone."""

    session: Name
    id: Name
    label: Name | None
    labeler: NameOrEmpty = ""
    tenant: NameOrEmpty = ""
    key: Key | None = None
    """The item's. With it, an answer cannot reach another tenant's event of the same id."""
    original: Original | None = None
    at: Annotated[float, Meta(ge=0)] = 0
    """When it was given, in seconds since 1970. With 0, just now."""
    overrule: bool = False
    """Whether it may replace another's label. Otherwise that is refused with 409."""


class Effect(Struct):
    """What a label did."""

    outcome: str
    guess: str | None
    """The class that the model had predicted."""
    before: float | None
    """The probability of this label for this event, and then the same once it was learned."""
    after: float | None
