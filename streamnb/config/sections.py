"""The whole config, and the checks that its sections agree."""

import math
import re
from collections.abc import Collection
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, model_validator

from streamnb.config.servers import KafkaSection, RegistrySection, ServeSection, StoreSection, Topic
from streamnb.config.shapes import JOURNAL, Derived, EventsSection
from streamnb.errors import ConfigError, quote, unknown
from streamnb.model.spec import ModelSpec
from streamnb.model.terms.meaning import VECTOR
from streamnb.options import Commas, Name, Options, Text, seconds


def _fields(value: object) -> object:
    names = isinstance(value, list) and all(isinstance(name, str) and name for name in value)
    if not names and value not in ("all", "configured"):
        raise ValueError('expected "all", "configured" or a list of fields')
    return value


def _unless_forever(value: object) -> float | None:
    return None if value == "forever" else seconds(value)


class Capacity(NamedTuple):
    """So many reviews in any stretch of so many seconds."""

    reviews: int
    seconds: float


def _capacity(value: object) -> Capacity:
    match = re.fullmatch(r"([0-9][0-9_]{0,11}) */ *([0-9.]*) *([smhd])", str(value).strip())
    if not (match and int(match[1]) and (period := seconds((match[2] or "1") + match[3]))):
        raise ValueError(f'{quote(value)} is not a rate such as "600/d", "40/h" or "2000/7d"')
    return Capacity(int(match[1]), period)


_Duration = Annotated[float, BeforeValidator(seconds), Field(gt=0)]


class FeedbackSection(Options):
    """The ledger of events by id. Without this section, no event is remembered."""

    window: _Duration = 30 * 86_400.0
    """How long an event waits for its label."""
    keep: Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_unless_forever)] = None
    """How long a labelled event can be corrected. Default: `window` if set, else `"forever"`."""
    max_events: Annotated[int, Field(ge=1)] = 1_000_000
    """Past so many waiting events, the oldest are forgotten."""
    max_kept: Annotated[int, Field(ge=1)] = 1_000_000
    """Past so many labelled events, the oldest leave only a receipt."""
    subject: Text | None = None
    """The field that says whose data an event is, for `erase --subject`."""
    assume: dict[Name, Name] = {}
    """By decision: the label of an event that gets none."""
    features: Literal["first", "latest"] = "latest"
    """Which fields hold when an id comes again."""
    blocked_labelers: Annotated[list[Name], Commas] = []
    """Their labels and retractions are skipped from now on, in replays too."""

    def action_of(self, decision: str | None) -> str | None:
        """An event that got no decision is taken to have had the first action of `assume`."""
        return decision or next(iter(self.assume), None)

    def assumed_for(self, decision: str | None) -> str:
        """The label to assume; empty for none."""
        return self.assume.get(self.action_of(decision) or "", "")

    @property
    def step(self) -> float:
        """Records within so many seconds of each other may be taken in any order."""
        return self.window / 100

    @property
    def keep_seconds(self) -> float:
        """A config that sets only `window` has said how long it wants events to be held."""
        given = self.model_fields_set
        return self.window if "window" in given and "keep" not in given else self.keep or math.inf


class ReviewSection(Options):
    """Which events go to a person."""

    actions: Annotated[list[Name], Commas] = []
    """These decisions go to review. So do the events that get none while warming up."""
    audit_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """This share of all other events goes too, chosen by a hash of the id."""
    fields: Annotated[list[Text] | Literal["all", "configured"], BeforeValidator(_fields)] = (
        "configured"
    )
    """The fields of the event in a review message, which may also be a list."""
    max_queue: Annotated[int, Field(ge=0, le=100_000)] = 10_000
    """The size of the review page's queue, which needs `[feedback]`. 0 keeps none."""
    capacity: Annotated[Capacity | None, PlainValidator(_capacity)] = None
    """How many reviews can be done, such as `"600/d"`, `"40/h"` or `"2000/7d"`."""
    deadline: _Duration | None = None
    """After so long, an item leaves the queue. Default: `feedback.window`."""
    novel: Annotated[float, Field(ge=0, lt=1)] | None = None
    """An event whose `novelty` is above this goes to review, and keeps its decision."""


class ExploreSection(Options):
    """Which decisions are sometimes not followed, in order to learn."""

    actions: Annotated[dict[Name, Name], Field(min_length=1)]
    """By the action of least risk: the one to take in its place."""
    share: Annotated[float, Field(ge=1e-4, le=0.5)] = 0.05
    """The share of those decisions that are replaced, on average."""


class OutputSection(Options):
    """What messages hold besides the answer."""

    copied: Annotated[list[Text], Commas, Field(alias="copy")] = []
    """A prediction carries these fields of its event, in `fields`."""
    reasons: Annotated[int, Field(ge=0, le=100)] = 0
    """A prediction carries so many of the largest shares of `explain`."""
    stamp: bool = False
    """A prediction carries `decided_at` and `config_hash`."""
    originals: bool = False
    """A dead letter carries its record's bytes, with every field."""
    format: Literal["json", "avro"] = "json"


class WorkerSection(Options):
    """A worker takes whatever has arrived as a batch, and never waits to fill one."""

    batch_size: Annotated[int, Field(ge=1, le=100_000)] = 2_000
    """The most records in a batch, which also ends at 2 MiB. Unless this is set, a worker that is
    behind on Kafka takes up to 10,000, as long as it gets through them in half a second."""


class MetricsSection(Options):
    """Where a worker on Kafka serves its metrics and probes. The port 0 starts no server."""

    host: Text = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 9108


class LogSection(Options):
    """Logs go to standard error. `debug` adds the messages of the servers' clients."""

    format: Literal["plain", "json"] = "plain"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Config(ModelSpec):
    """The whole config, checked."""

    events: EventsSection = EventsSection()
    inputs: dict[Topic, EventsSection] = {}
    registry: RegistrySection | None = None
    output: OutputSection = OutputSection()
    store: StoreSection = StoreSection()
    kafka: KafkaSection = KafkaSection()
    feedback: FeedbackSection | None = None
    review: ReviewSection | None = None
    explore: ExploreSection | None = None
    serve: ServeSection = ServeSection()
    worker: WorkerSection = WorkerSection()
    metrics: MetricsSection = MetricsSection()
    log: LogSection = LogSection()

    _folder: Path = PrivateAttr(default_factory=Path)

    @property
    def folder(self) -> Path:
        """Where a relative SQLite path starts."""
        return self._folder

    @property
    def needs_replica(self) -> str | None:
        """The first option that a lazy replica cannot serve, if there is one."""
        for name, spec in self.features.items():
            if option := spec.needs_replica(forgets=self.model.half_life is not None):
                return f"features.{name} with {option}"
        return None

    @property
    def store_files(self) -> list[Path]:
        """The store's file, if it has one, which no output may overwrite."""
        scheme, _, place = self.store.url.get_secret_value().strip().partition(":///")
        return [self.folder / place] if scheme.lower() == "sqlite" else []

    @property
    def group_id(self) -> str:
        """A shadow's is its own, even if it has copied the live model's `kafka.group_id`."""
        return self.live_group_id + f".shadow.{self.model.name}" * self.model.shadow

    @property
    def live_group_id(self) -> str:
        """The group whose offsets say what this model has published."""
        return self.kafka.group_id or f"streamnb-{self.model.name}"

    @property
    def output_topics(self) -> dict[str, str]:
        """By kind of message. A kind that is left out is not published."""
        kafka, is_live = self.kafka, not self.model.shadow
        topics = {
            "predictions": kafka.predictions_topic if is_live else kafka.shadow_topic,
            "dead_letters": is_live and kafka.dead_letter_topic,
            "reviews": is_live and self.review and kafka.review_topic,
            "metrics": kafka.metrics_topic,
        }
        return {kind: topic for kind, topic in topics.items() if topic}

    @cached_property
    def input_topics(self) -> list[str]:
        """Those of `[kafka]` and of `[inputs]`. The default topic is read only without either."""
        listed = "input_topics" in self.kafka.model_fields_set or not self.inputs
        return list(dict.fromkeys([*(self.kafka.input_topics if listed else ()), *self.inputs]))

    @cached_property
    def shapes(self) -> dict[str, EventsSection]:
        """For `[inputs]` and the journal. Any other topic, and a file, has the shape `events`."""
        shapes = {topic: self.events.under(own) for topic, own in self.inputs.items()}
        return shapes | {self.kafka.journal_topic: JOURNAL}

    @cached_property
    def stream(self) -> list[str]:
        """A digest of each input topic with its label's field: whose journal and commands are."""
        shapes = ((topic, self.shapes.get(topic, self.events)) for topic in self.input_topics)
        names = (f"{topic}:{shape.label_field or ''}".encode() for topic, shape in shapes)
        return sorted(blake2b(name, digest_size=4).hexdigest() for name in names)

    def is_of_stream(self, stream: Collection[str]) -> bool:
        """A model that reads a topic more, or one fewer, is still of the same stream."""
        theirs, own = set(stream), set(self.stream)
        return bool(theirs) and (theirs <= own or own <= theirs)

    @cached_property
    def kept_fields(self) -> list[str]:
        """All of an event's fields that the ledger and the journal hold."""
        subject = self.feedback.subject if self.feedback else None
        vectors = (VECTOR + name for name in self.encoders)
        return list(dict.fromkeys([*self.fields, *filter(None, [subject]), *vectors]))

    @cached_property
    def review_fields(self) -> list[str] | None:
        """Those of an event's fields that reviewers may see. None stands for all."""
        given = (self.review or ReviewSection()).fields
        return given if isinstance(given, list) else {"all": None, "configured": self.fields}[given]

    @property
    def names_kafka(self) -> bool:
        """Whether workers are meant to read topics, which a server's labels then go through."""
        return "kafka" in self.model_fields_set or bool(self.inputs)

    @property
    def has_review_queue(self) -> bool:
        return bool(self.feedback and self.review and self.review.max_queue)

    @cached_property
    def has_event_time(self) -> bool:
        """Whether the events' own times drive the clock."""
        return bool(self.events.time or any(shape.time for shape in self.inputs.values()))

    @property
    def is_closed_loop(self) -> bool:
        """Whether labels depend on decisions, so that the ledger must know each one served."""
        return bool(self.feedback and (self.feedback.assume or self.explore))

    @property
    def follows_decisions(self) -> bool:
        """Whether it must tell the decisions that it has served from those of other models."""
        return self.is_closed_loop or self.has_review_queue

    def brings_label(self, action: str | None) -> bool:
        """Whether the config says that an event with this decision gets a label."""
        assumed = self.feedback.assume if self.feedback else {}
        return action in assumed or action in (self.review.actions if self.review else ())

    def require_ledger(self, what: str) -> None:
        if not self.feedback:
            raise ConfigError(f"{what} only if the config has a [feedback] section")

    def for_files(self, topic: str | None) -> Self:
        """The config for reading a file, which may be given the shape of an input topic."""
        if topic is not None and topic not in self.input_topics:
            raise ConfigError(f"--as: {unknown(topic, 'an input topic', self.input_topics)}")
        shape = self.shapes.get(topic or "", self.events)
        # A file has no keys, but what a key's field holds is in the event too.
        own_id = shape.id.rpartition(".")[2] if shape.id.startswith("$key.") and topic else shape.id
        events = shape.model_copy(update={"format": "json", "id": own_id})
        output = self.output.model_copy(update={"format": "json"})
        return self.model_copy(update={"events": events, "output": output, "stream": self.stream})

    @model_validator(mode="before")
    @classmethod
    def _send_review_to_people(cls, settings: Any) -> Any:
        """`review = 0.3` in [loss] says all that a router needs."""
        match settings:
            case {"loss": {"review": int() | float() | str()}}:
                if isinstance(review := settings.get("review", {}), dict):
                    return {**settings, "review": {"actions": ["review"]} | review}
        return settings

    @model_validator(mode="after")
    def _check_sections_agree(self) -> Self:
        for topic, shape in (("", self.events), *((one, self.shapes[one]) for one in self.inputs)):
            self._check_shape(f'inputs."{topic}"' if topic else "events", shape)
        self._check_topics()
        self._check_review()
        self._check_loop()
        if self.serve.tenant_header and not self.tenants:
            raise ValueError("serve.tenant_header needs a [tenants] section")
        if self.output.format == "avro" and not self.registry:
            raise ValueError('output.format: "avro" needs a [registry]')
        if self.store.read == "lazy" and self.needs_replica:
            raise ValueError(
                f'store.read: "lazy" cannot serve {self.needs_replica}, '
                'which needs the whole table; use "replica"'
            )
        return self

    def _check_review(self) -> None:
        for action in self.review.actions if self.review else ():
            self.check_action("review.actions", action)
            if action not in (*self.actions, self.model.fallback):
                raise ValueError(
                    f"review.actions: nothing decides {quote(action)}; give it a row in [loss], "
                    "or name it as model.fallback or in model.classes"
                )
        if self.review and self.review.novel is not None and not self.has_vectors:
            raise ValueError(
                "review.novel needs a feature with an `encoder`, or of the type vector"
            )
        if self.review and self.review.deadline and not self.has_review_queue:
            raise ValueError("review.deadline needs the queue: a [feedback] section, and max_queue")

    def _check_loop(self) -> None:
        for action, label in self.feedback.assume.items() if self.feedback else ():
            self.check_action("feedback.assume", action)
            self.check_class(f"feedback.assume.{action}", label)
        for action, other in self.explore.actions.items() if self.explore else ():
            self.check_action("explore.actions", action)
            self.check_action(f"explore.actions.{action}", other)
            if action == other:
                raise ValueError(f"explore.actions: {quote(action)} cannot take its own place")

    def _check_topics(self) -> None:
        if not self.input_topics:
            raise ValueError("kafka.input_topics: name a topic here, or in [inputs]")
        keys = ("predictions_topic", "metrics_topic", "dead_letter_topic", "review_topic")
        logs = ("journal_topic", "commands_topic")
        topics = {key: getattr(self.kafka, key) for key in (*keys, *logs, "shadow_topic")}
        for key in (key for key in logs if list(topics.values()).count(topics[key]) > 1):
            raise ValueError(f"kafka: {key} must be a topic of its own")
        for key in (key for key in topics if topics[key] in self.input_topics):
            raise ValueError(f"kafka: {key} is also an input topic: the worker would read itself")
        for key in (key for key in keys if topics[key] == self.kafka.shadow_topic):
            raise ValueError(f"kafka: shadow_topic is also {key}, which a shadow must not write to")

    def _check_shape(self, key: str, shape: EventsSection) -> None:
        if shape.role == "any" and shape.label_field in self.feature_fields:
            raise ValueError(f"features: {quote(shape.label_field)} is the label, not a feature")
        if shape.format != "json" and not self.registry:
            raise ValueError(f'{key}.format: "{shape.format}" needs a [registry]')
        if shape.role == "feedback" and not self.feedback:
            raise ValueError(f'{key}.role: "feedback" needs a [feedback] section')
        if shape.on_delete == "erase" and not self.feedback:
            raise ValueError(f'{key}.on_delete: "erase" needs a [feedback] section')
        if isinstance(label := shape.label, Derived):
            for name in filter(None, (label.value, *label.map.values())):
                self.check_class(f"{key}.label", name)
