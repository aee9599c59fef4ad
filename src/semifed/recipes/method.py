"""What each name of `--method` stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from semifed.core.errors import SemifedError, unknown
from semifed.core.imports import import_object
from semifed.core.part import Part
from semifed.methods.consistency import Consistency
from semifed.methods.fedprox import FedProx
from semifed.methods.fixmatch import FixMatch
from semifed.methods.moon import Moon
from semifed.methods.sage import Sage
from semifed.methods.scaffold import Scaffold
from semifed.methods.teacher import Teacher
from semifed.methods.vat import VirtualAdversarial
from semifed.methods.vote import Vote

# The order in which parts run, however they were named. The vote moves images between the pools
# before the teacher samples one, and SCAFFOLD reads the gradient before FedProx adds to it.
PARTS: tuple[type[Part], ...] = (
    Vote,
    Teacher,
    Consistency,
    FixMatch,
    Sage,
    VirtualAdversarial,
    Moon,
    Scaffold,
    FedProx,
)
METHODS: dict[str, tuple[type[Part], ...]] = {
    "auto": (Teacher,),
    "semifed": (Consistency, Vote),
    "moon": (Moon,),
    "fedavg": (),
    "fedprox": (FedProx,),
    "scaffold": (Scaffold,),
    "uda": (Consistency,),
    "vat": (VirtualAdversarial,),
    "pseudo-label": (Vote,),
    "fixmatch": (FixMatch,),
    "sage": (Sage,),
    "solo": (),
    "central": (),
}
ARRANGEMENTS = ("solo", "central")
AGAINST_DRIFT = ("moon", "scaffold", "fedprox")


def names_in(method: str) -> list[str]:
    return [name.strip() for name in method.split("+")]


@dataclass(frozen=True)
class Method:
    kinds: tuple[type[Part], ...]
    arrangement: str | None
    """`solo`, `central`, or None for one federation."""

    @classmethod
    def parse(cls, text: str, own: Sequence[type[Part]] = ()) -> Self:
        names = names_in(text)
        kinds: list[type[Part]] = []
        for name in names:
            if name not in METHODS and ":" not in name:
                raise unknown("method", name, METHODS)
            kinds += METHODS[name] if name in METHODS else [_imported_part(name)]
        kinds += own
        arrangements = [name for name in ARRANGEMENTS if name in names]
        for clash in (*arrangements[1:], *(name for name in AGAINST_DRIFT if name in names)):
            if arrangements:
                raise SemifedError(
                    f"'{arrangements[0]}' trains one client at a time, so '{clash}' has nothing to "
                    "act on. Leave one of them out."
                )
        ordered = [kind for kind in PARTS if kind in kinds]
        ordered += [kind for kind in dict.fromkeys(kinds) if kind not in PARTS]
        sections = [kind.name for kind in ordered]
        if len(set(sections)) < len(sections):
            raise SemifedError(
                f"Two parts share a name among: {', '.join(sections)}. Rename yours."
            )
        return cls(tuple(ordered), arrangements[0] if arrangements else None)

    def parts(self, sections: Mapping[str, Mapping[str, Any]]) -> tuple[Part, ...]:
        """Each part with its settings, those of no weight included."""
        return tuple(kind.parse(sections.get(kind.name, {}), kind.name) for kind in self.kinds)


def _imported_part(reference: str) -> type[Part]:
    kind = import_object(reference)
    if not (isinstance(kind, type) and issubclass(kind, Part)):
        raise SemifedError(f"'{reference}' is not a subclass of semifed.Part.")
    return kind


def part_keys() -> dict[str, Any]:
    return {
        f"{kind.name}.{key}": field for kind in PARTS for key, field in kind.setting_types().items()
    }
