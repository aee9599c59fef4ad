"""Keeping the runs of one folder comparable, when a later call adds to them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError
from semifed.data.catalogue import key_of
from semifed.data.readers import read_data
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config, flattened
from semifed.recipes.method import PARTS
from semifed.recipes.request import Request
from semifed.runs.study import Cell, Study, is_study
from semifed.studies.running import Runner

_OWN_TO_A_RUN = ("seed", "method", "device", "report", "tensorboard")


def ground_of(study: Study, runner: Runner, has_work: bool) -> dict[str, Any]:
    """Fingerprints of the data, and the settings of parts from Python.

    Reading the data here also downloads it once, and finds a mistake before any run starts.
    """
    ground = {f"part {part.name}": part.model_dump(mode="json") for part in runner.parts}
    sources = {(c.settings.get("data"), c.settings.get("preset")): c for c in study.cells}
    for cell in sources.values() if has_work or runner.data is not None else ():
        config = Request.of(Config(**cell.settings), runner.parts).config
        source = runner.data if config.data == FROM_PYTHON else config.data
        if source is None:
            raise SemifedError("This study's data was an object in Python. Pass it again there.")
        catalogue = read_data(source, config)
        # A file's key would change with a mere copy, so files count by their names.
        contents = catalogue.source.keys().tobytes() if runner.data is not None else b""
        listed = os.fsencode("\n".join(catalogue.names))
        ground[f"data {config.data}"] = {
            "key": key_of(contents, listed, catalogue.labels.tobytes())
        }
    return ground


def joined(folder: Path, planned: Study) -> Study:
    """With the runs that the folder already holds."""
    if not is_study(folder):
        return planned
    earlier = Study.read(folder)
    cells = {cell.folder: cell for cell in earlier.cells if cell.run_in(folder).manifest.exists()}
    if not cells:
        return planned
    for key in earlier.ground.keys() & planned.ground.keys():
        if earlier.ground[key] != planned.ground[key]:
            raise SemifedError(
                f"The {key} has changed since the runs in '{folder}'. Choose another --out."
            )
    by_case = {cell.case: cell for cell in cells.values()}
    for cell in planned.cells:
        if same := cells.get(cell.folder) or by_case.get(cell.case):
            _refuse_changes(folder, _compared(same, cell), _compared(cell, same))
    before, now = _common(list(cells.values())), _common(planned.cells)
    varied = {key for cell in (*cells.values(), *planned.cells) for key in cell.variation}
    differing = _differing(earlier.cells) | _differing(planned.cells) | varied
    _refuse_changes(
        folder, *({k: v for k, v in own.items() if k not in differing} for own in (before, now))
    )

    cells |= {cell.folder: cell for cell in planned.cells}
    kept = {"diverged": earlier.diverged, "ground": earlier.ground | planned.ground}
    return planned.model_copy(update={"cells": tuple(cells.values()), **kept})


def _compared(cell: Cell, other: Cell) -> dict[str, Any]:
    free = {*_OWN_TO_A_RUN, *cell.variation, *other.variation} - {"method"}
    return {key: value for key, value in flattened(cell.settings).items() if key not in free}


def _common(cells: Sequence[Cell]) -> dict[str, Any]:
    """The first one's settings, without those that belong to a method or a run."""
    free = {*_OWN_TO_A_RUN, *(kind.name for kind in PARTS)}
    return flattened({key: value for key, value in cells[0].settings.items() if key not in free})


def _differing(cells: Sequence[Cell]) -> set[str]:
    """The settings in which one call's cases differ on purpose."""
    first, *others = (flattened(cell.settings) for cell in cells)
    return {key for own in others for key in own | first if own.get(key) != first.get(key)}


def _refuse_changes(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    for key in sorted(before | now):
        if before.get(key) != now.get(key):
            why = " (beside MOON, every method gets its head)" * (key == "projection")
            raise SemifedError(
                f"'{folder}' holds a study whose {key} is {before.get(key, 'left out')}, not "
                f"{now.get(key, 'left out')}{why}. Set it as before, or choose another --out."
            )
