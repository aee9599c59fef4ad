"""`compare`: starting a study, and going on with one."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn

from semifed.core.errors import SemifedError, counted
from semifed.core.part import Part
from semifed.core.progress import Reporter
from semifed.experiment.execution import resume_advice
from semifed.experiment.launch import as_config, with_objects
from semifed.recipes.config import Config, flattened
from semifed.report.reporting import write_report
from semifed.report.rows import rows_of
from semifed.report.table import Table, figures
from semifed.runs.folder import RunFolder
from semifed.runs.study import Cell, Study, is_study
from semifed.studies.files import read_study
from semifed.studies.grid import Grid, cells_of
from semifed.studies.running import Runner, run_cells


class Comparison:
    """A view of a study's folder. Printing it shows the table."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rows = rows_of(Study.read(folder), folder)
        self.rows: list[dict[str, Any]] = [figures(row) for row in self._rows]
        """The lines of `table.csv`."""

    def __repr__(self) -> str:
        return Table.of(self._rows).text()


def compare(
    study: Config | str | os.PathLike[str] | None = None,
    /,
    *,
    methods: Sequence[str] | str = (),
    seeds: int | Sequence[int] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    target: float | None = None,
    size: str = "full",
    data: Any = None,
    model: str | nn.Module | None = None,
    parts: Sequence[Part] = (),
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Run every method with every seed and every combination of the varied settings.

    Called again with the same `out`, it goes on where it stopped, and adds any new runs.

    Args:
        study: The name of a paper's study, a TOML file, or settings to start from.
        methods: Such as `["fedavg", "moon"]`. They pick among a file's cases, or add to them.
        seeds: A count, or a list.
        vary: The values of any settings, such as `{"moon.mu": [1, 5]}`.
        target: The accuracy, from 0 to 1, to which rounds and bytes are counted.
        size: `cpu` takes a file's smaller size.
        data, model, parts, quiet, settings: As for `run`. `workers` is the runs at a time.
    """
    if isinstance(study, str | os.PathLike):
        base, fields = read_study(study, size)
    elif size != "full":
        raise SemifedError("--size picks a size of a study's file, and none was given.")
    else:
        base, fields = as_config(study), {}
    asked = with_objects(None, data, model, parts, settings)
    grid = _overridden(Grid.parse(fields), asked, methods, seeds, vary, target)
    base = base.updated(asked.given())
    shared = {k: v for k, v in base.given().items() if k not in ("out", "workers")}
    # A thread count changes the last bits of a result, so it is fixed for the whole study.
    cells = cells_of(grid, Config(**{"threads": 1} | shared), parts)

    folder = Path(base.out).expanduser() if base.out else RunFolder.for_new_run(None).path
    planned = Study(title=grid.title, target=grid.target, cells=tuple(cells))
    # Names and paths are in each run's settings.
    data, model = (None if isinstance(own, str | os.PathLike) else own for own in (data, model))
    return _carry_out(folder, planned, (data, model, parts), base.workers, quiet)


def resume_study(
    folder: Path, workers: int | None, objects: tuple[Any, Any, Sequence[Part]], quiet: bool
) -> Comparison:
    return _carry_out(folder, Study.read(folder), objects, workers, quiet)


def _overridden(
    grid: Grid,
    asked: Config,
    methods: Sequence[str] | str,
    seeds: int | Sequence[int] | None,
    vary: Mapping[str, Sequence[Any]] | None,
    target: float | None,
) -> Grid:
    """What the caller gives wins over the file, down to its cases and its varied settings."""
    fields, fixed = grid.model_dump(exclude_none=True), asked.dotted()
    names = methods.split(",") if isinstance(methods, str) else methods
    if names := [name.strip() for name in names] or [asked.method] * ("method" in fixed):
        fields["cases"] = [
            case
            for name in names
            for case in [c for c in fields["cases"] if name in (c.get("method"), c.get("name"))]
            or [{"method": name}]
        ]
    own = flattened(grid.vary)
    fields["vary"] = {k: v for k, v in own.items() if k not in fixed} | flattened(vary or {})
    dropped = {*fixed.keys() - {"method"}, *["seeds"] * (seeds is not None)}
    dropped |= {"published"} if fields["vary"] != own else set()
    fields["cases"] = [
        {key: value for key, value in flattened(case).items() if key not in dropped}
        for case in fields["cases"]
    ]
    given = {"seeds": seeds, "target": target}
    return Grid.parse(fields | {key: value for key, value in given.items() if value is not None})


def _joined(folder: Path, planned: Study) -> Study:
    """With the runs that the folder already holds."""
    if not is_study(folder):
        RunFolder(folder).refuse_if_used()
        return planned
    earlier = Study.read(folder)
    cells: dict[str, Cell] = {
        cell.folder: cell for cell in earlier.cells if cell.run_in(folder).manifest.exists()
    }
    for cell in planned.cells:
        before = flattened(cells.get(cell.folder, cell).settings)
        now = flattened(cell.settings)
        for key in sorted(before | now):
            if before.get(key) != now.get(key):
                raise SemifedError(
                    f"'{folder}' holds a study whose {key} is {before.get(key, 'left out')}, not "
                    f"{now.get(key, 'left out')}. Set it as before, or choose another --out."
                )
    cells |= {cell.folder: cell for cell in planned.cells}
    return planned.model_copy(update={"cells": tuple(cells.values()), "diverged": earlier.diverged})


def _carry_out(
    folder: Path,
    planned: Study,
    objects: tuple[Any, Any, Sequence[Part]],
    workers: int | None,
    quiet: bool,
) -> Comparison:
    reporter, place = Reporter(quiet=quiet), RunFolder(folder)
    _joined(folder, planned)
    with place.locked(), resume_advice(place, reporter):
        study = _joined(folder, planned)
        study.write(folder)
        pending = [
            cell
            for cell in planned.cells
            if not (cell.run_in(folder).summary.exists() or cell.folder in study.diverged)
        ]
        total = len(planned.cells)
        reporter.say(f"{counted(total, 'run')}, {len(pending):,} to do. Writing to {folder}")
        done = total - len(pending)
        ending = run_cells(Runner(folder.absolute(), *objects), pending, workers)
        with reporter.task("Run", total, done) as advance, closing(ending):
            for done_now, (cell, diverged) in enumerate(ending, done + 1):
                if diverged:
                    reporter.say(f"{cell.folder}: {diverged}")
                    study.diverged[cell.folder] = diverged
                    study.write(folder)
                advance(done_now, cell.folder)
        write_report(folder)
    return Comparison(folder)
