"""What the coordinator and a site tell each other before the site's first turn.

These classes are the whole of it. They have no field for a path.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from semifed.core.message import Message
from semifed.core.settings import Count, Settings
from semifed.data.augment import Augmentation
from semifed.data.catalogue import MAX_IMAGES
from semifed.federation.local_training import LocalTraining
from semifed.federation.server_step import ServerStep
from semifed.models.spec import ModelSpec
from semifed.recipes.config import Amount

FEWEST_IMAGES = 20
MAX_CLASSES = 100_000

ImageCount = Annotated[int, Field(ge=0, le=MAX_IMAGES)]
ClassName = Annotated[str, Field(min_length=1, max_length=1000)]


class _Said(Settings):
    exchange: ClassVar[str] = ""

    def as_message(self) -> Message:
        name = {"exchange": self.exchange} if self.exchange else {}
        return Message(values=self.model_dump(mode="json") | name)

    @classmethod
    def read(cls, message: Message) -> Self:
        return cls.parse({key: v for key, v in message.values.items() if key != "exchange"})


class Greeting(_Said):
    """From the coordinator. The site answers with an Introduction."""

    exchange = "introduce"
    wants_classes: bool


class Introduction(_Said):
    classes: Annotated[tuple[ClassName, ...], Field(max_length=MAX_CLASSES)]
    side: Count
    """The typical size of its images."""
    channels: Literal[1, 3]
    white: Annotated[int, Field(ge=1, le=65_535)]
    mirror: bool


class DataTerms(_Said):
    """From the coordinator. The site decodes its images, and answers with Totals."""

    exchange = "prepare"
    run: Annotated[str, Field(pattern="^[0-9a-f]{8,64}$")]
    spec: ModelSpec
    test: Amount
    validation: Amount
    seed: int
    continues: bool
    """The run starts from an earlier model, whose training images must not be held out."""


class Totals(_Said):
    labelled: ImageCount
    unlabelled: ImageCount
    held_out: dict[Literal["validation", "test"], ImageCount]


class TrainingTerms(_Said):
    """From the coordinator, with the model's weights. The site answers with its Consent."""

    exchange = "brief"
    method: str
    part_sections: dict[str, dict[str, Any]]
    rounds: Count
    local_steps: Count | None
    local_epochs: Count | None
    client: LocalTraining
    server: ServerStep
    augment: Augmentation
    feature_views: Annotated[int, Field(ge=0, le=16)] | None
    precision: Literal["auto", "float32", "bfloat16"]
    deterministic: bool
    graphs: bool
    quorum: Count
    sites: Count
    labelled_sites: Annotated[int, Field(ge=0)]


class Consent(_Said):
    shares_model: bool


class Outcome(_Said):
    """From the coordinator, with the final model's weights."""

    exchange = "finish"
    temperature: Annotated[float, Field(gt=0)]
    summary: dict[str, Any]
