"""A study's file: a run's settings, with a grid beside them."""

import itertools
import os
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError, unknown
from semifed.presets import load_preset
from semifed.recipes.config import Config, flattened, layered, read_toml
from semifed.studies.grid import Case, Grid, Published

SIZES = ("full", "cpu")
_TASK = ("data", "labels", "labels_at", "partition", "clients")


def study_names() -> list[str]:
    papers = resources.files(__package__).joinpath("papers")
    return sorted(file.name.removesuffix(".toml") for file in papers.iterdir())


def read_study(source: str | os.PathLike[str], size: str) -> tuple[Config, dict[str, Any]]:
    """The settings that its runs share, and its grid's fields. `[cpu]` overrides both."""
    name = os.fspath(source)
    if name in study_names():
        source = str(resources.files(__package__).joinpath("papers", f"{name}.toml"))
    elif not Path(name).suffix and not Path(name).exists():
        raise unknown("study", name, study_names())
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    values = read_toml(source)
    smaller = values.pop("cpu", None)
    if size == "cpu" and not isinstance(smaller, dict):
        raise SemifedError(f"'{name}' has no [cpu] section. Leave --size out.")
    layers = [values, smaller] if size == "cpu" else [values]
    grid = {key: own.pop(key) for own in layers for key in Grid.model_fields if key in own}
    return Config(**layered(*layers)), {"title": Path(name).stem} | grid


def overridden(
    grid: Grid, asked: Config, methods: Sequence[str] | str, changes: dict[str, Any]
) -> Grid:
    """What the caller gives wins over the file, except for what makes each case what it is."""
    fields, fixed = grid.model_dump(exclude_none=True), asked.dotted()
    names = methods.split(",") if isinstance(methods, str) else methods
    if names := [name.strip() for name in names] or [asked.method] * ("method" in fixed):
        fields["cases"] = [
            case
            for name in names
            for case in [c for c in fields["cases"] if name in (c.get("method"), c.get("name"))]
            or [{"method": name}]
        ]
    kept = {key: values for key, values in flattened(grid.vary).items() if key not in fixed}
    fields["vary"] = kept | flattened(changes.pop("vary") or {})
    for case in fields["cases"] if changes["seeds"] is not None else ():
        case.pop("seeds", None)
    return Grid.parse(fields | {key: value for key, value in changes.items() if value is not None})


def published_in(grid: Grid, base: Config) -> Published:
    """A file's figures, for the runs that are on the data and the split that it names."""
    vary = flattened(grid.vary)

    def task(config: Config) -> dict[str, Any]:
        full = Config(
            **layered(load_preset(config.preset) if config.preset else {}, config.given())
        )
        values = full.given(everything=True)
        # A copy on disk counts if it bears the data set's name.
        values["data"] = re.sub(r"[^a-z0-9]", "", Path(full.data or "").name.lower())
        return {key: flattened(values).get(key) for key in (*_TASK, *vary)}

    def published(case: Case, settings: Config) -> float | None:
        for values, figure in zip(itertools.product(*vary.values()), case.published, strict=False):
            papers = base.updated(dict(zip(vary, values, strict=True)))
            if task(papers.updated(case.model_extra or {})) == task(settings):
                return figure
        return None

    return published
