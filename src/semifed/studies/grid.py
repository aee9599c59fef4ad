"""What a study varies, and the runs that follow from it."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from semifed.core.errors import SemifedError
from semifed.core.part import Part
from semifed.core.seeds import derive
from semifed.core.settings import Settings, Share
from semifed.experiment.arguments import with_absolute_paths
from semifed.experiment.baselines import baseline_method
from semifed.experiment.model_choice import MOON_PROJECTION
from semifed.models.pretrained import PREFIX
from semifed.models.spec import BUILT_IN
from semifed.recipes.config import Config, flattened
from semifed.recipes.method import Method
from semifed.recipes.request import Request
from semifed.runs.study import Cell

MAX_RUNS = 10_000
LONGEST_FOLDER = 80

Seeds = Annotated[int, Field(ge=1, le=MAX_RUNS)] | Annotated[tuple[int, ...], Field(min_length=1)]


class Case(Settings):
    """A line of the table. Its other keys are settings, which are then not varied for it."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    seeds: Seeds | None = None
    published: tuple[float, ...] = ()
    """A paper's accuracies in percent, one for each combination of the varied settings."""


class Grid(Settings):
    title: str = "Study"
    seeds: Seeds = 1
    """A count, from `seed` on, or a list."""
    target: Share | None = None
    """The accuracy to which rounds and bytes are counted."""
    vary: dict[str, Any] = {}
    cases: tuple[Case, ...] = ()


Published = Callable[[Case, Config], float | None]


def cells_of(
    grid: Grid,
    base: Config,
    parts: Sequence[Part],
    published: Published = lambda case, settings: None,
) -> list[Cell]:
    """Seed by seed, so that a study that is stopped early already has a whole table."""
    vary, cases = _checked(flattened(grid.vary)), grid.cases or (Case(),)
    seeds = [_seeds(case.seeds or grid.seeds, base.seed) for case in cases]
    if (runs := math.prod(map(len, vary.values())) * sum(map(len, seeds))) > MAX_RUNS:
        raise SemifedError(f"That is {runs:,} runs, and a study may have {MAX_RUNS:,}. Vary less.")
    own = [type(part) for part in parts]
    configs = [base.updated(case.model_extra or {}) for case in cases]
    methods = [_method_of(config, parts) for config in configs]
    lines = [*zip(cases, configs, methods, seeds, strict=True)]
    lines += list(_baselines(lines))
    sections = [{kind.name for kind in Method.parse(line[2], own).kinds} for line in lines]
    named = set().union(*sections)

    cells: dict[tuple[str, str, int], Cell] = {}
    for values in itertools.product(*vary.values()):
        for (case, config, method, own_seeds), in_use in zip(lines, sections, strict=True):
            # A part's settings go only to the methods that have it. If none does, all refuse them.
            idle = named - in_use
            own_keys = flattened(case.model_extra or {})
            varied = {
                k: v
                for k, v in zip(vary, values, strict=True)
                if k.split(".")[0] not in idle and k not in own_keys
            }
            kept = {k: v for k, v in config.updated(varied).given().items() if k not in idle}
            settings = with_absolute_paths(Config(**kept | {"method": method, "baselines": ()}))
            if any("moon" in names for names in sections):
                settings = _with_moons_head(settings, parts)
            Request.of(settings, parts)
            name = case.name or method
            for seed in own_seeds:
                cell = Cell(
                    folder=_folder(name, varied, seed),
                    case=name,
                    variation=varied,
                    seed=seed,
                    settings=settings.updated({"seed": seed}).given(),
                    published=published(case, settings),
                )
                if cells.setdefault((name, repr(varied), seed), cell).settings != cell.settings:
                    raise SemifedError(f"Two cases are called '{name}'. Give each its own name.")
    return sorted(cells.values(), key=lambda cell: cell.seed)


def _checked(vary: Mapping[str, Any]) -> Mapping[str, Sequence[Any]]:
    for key, values in vary.items():
        if instead := {"method": "--methods", "seed": "--seeds", "out": "--out"}.get(key):
            raise SemifedError(f"A study cannot vary {key} that way. Use {instead}.")
        if not isinstance(values, list | tuple) or not values:
            raise SemifedError(f"To vary {key}, give a list of values, not {values!r}.")
    return vary


def _seeds(seeds: int | tuple[int, ...], first: int) -> Sequence[int]:
    return range(first, first + seeds) if isinstance(seeds, int) else seeds


def _method_of(config: Config, parts: Sequence[Part]) -> str:
    if "method" in config.given():
        return config.method
    chosen = config.model_dump(include={"data", "preset"}, exclude_none=True)
    return Request.of(Config(**chosen), parts).config.method


Line = tuple[Case, Config, str, Sequence[int]]


def _baselines(lines: Sequence[Line]) -> Iterator[Line]:
    """With `baselines`, they are lines of the table, each run once."""
    present = {method for _, _, method, _ in lines}
    for _, config, method, seeds in lines:
        for added in (baseline_method(name, method) for name in config.baselines):
            if added not in present:
                present.add(added)
                yield Case(), config, added, seeds


def _with_moons_head(config: Config, parts: Sequence[Part]) -> Config:
    """Beside MOON, every method gets its projection head, or their first weights would differ."""
    full = Request.of(config, parts).config
    takes_head = full.model in ("auto", *BUILT_IN) or full.model.startswith(PREFIX)
    if full.projection is None and takes_head and not full.init:
        return config.updated({"projection": MOON_PROJECTION})
    return config


def _folder(case: str, variation: Mapping[str, Any], seed: int) -> str:
    whole = "_".join([case, *(f"{key}={value}" for key, value in variation.items())])
    plain = re.sub(r"[^a-z0-9_.=+-]+", "-", whole.lower()).strip("-.")[:LONGEST_FOLDER]
    # Names that differ only in what a folder's name cannot hold must still differ.
    mark = "" if plain == whole else f"_{derive(whole) % 16**6:06x}"
    return f"{plain}{mark}_seed-{seed}"
