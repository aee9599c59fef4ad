"""What the defaults may know of a run: totals, which a real server has too."""

from collections.abc import Sequence
from dataclasses import dataclass

from semifed.core.part import Part
from semifed.federation.recipe import Recipe
from semifed.models.spec import ModelSpec
from semifed.recipes.styles import Style


@dataclass(frozen=True)
class Situation:
    spec: ModelSpec
    style: Style
    parts: Sequence[Part]
    pools: Sequence[tuple[int, int]]
    """Each site's labelled and unlabelled images."""
    images: int
    """Those of sites that sit out too, so that the labels alone get the same budget."""
    scored: int
    """The images that each scoring takes."""
    mirror: bool

    def has(self, part: str) -> bool:
        return any(other.name == part for other in self.parts)

    @property
    def draws_unlabelled(self) -> bool:
        return Recipe(1, tuple(self.parts)).draws_unlabelled

    @property
    def totals(self) -> tuple[int, int]:
        """The labelled and the unlabelled images of all sites."""
        return sum(known for known, _ in self.pools), sum(rest for _, rest in self.pools)
