"""What a coordinator keeps about a real run, so that it can go on after a restart."""

from typing import Annotated, Any, Self

from pydantic import Field

from semifed.core.settings import Count, Settings
from semifed.deployment.terms import Totals
from semifed.models.spec import ModelSpec
from semifed.runs.folder import RunFolder, read_json, write_json
from semifed.transports.remote.transport import FEWEST_REPLIERS


class Rules(Settings):
    quorum: Count = FEWEST_REPLIERS
    """The sites whose replies a round needs."""
    deadline: Annotated[float, Field(gt=0)] = 600.0
    """Seconds after which a round goes on without the slow sites, if it has its quorum."""
    wait: Annotated[float, Field(ge=0)] = 60.0
    """Seconds to wait at the start for the other invited sites, once a quorum is there."""


class Charter(Settings):
    run: str
    """Random. Sites file their state under it."""
    federation: str
    """The folder."""
    federation_name: str
    asked: dict[str, Any]
    """The settings as they were given, by which the same command is known again."""
    rules: Rules
    listed_classes: tuple[str, ...]
    spec: ModelSpec
    members: dict[str, Totals]
    delivered: tuple[str, ...] = ()
    """The sites that have the final model."""

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        return cls.parse(read_json(folder.charter))

    def write(self, folder: RunFolder) -> None:
        write_json(folder.charter, self.model_dump(mode="json"))
