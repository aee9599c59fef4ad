"""A study's file: a run's settings, with a grid beside them."""

import os
from importlib import resources
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError, unknown
from semifed.recipes.config import Config, layered, read_toml
from semifed.studies.grid import Grid

SIZES = ("full", "cpu")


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
