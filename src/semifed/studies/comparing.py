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
from semifed.experiment.arguments import as_config, with_objects
from semifed.experiment.execution import resume_advice
from semifed.recipes.config import Config
from semifed.report.reporting import write_report
from semifed.report.rows import rows_of
from semifed.report.table import Table, figures
from semifed.runs.folder import RunFolder
from semifed.runs.study import Study, is_study
from semifed.studies.files import overridden, published_in, read_study
from semifed.studies.grid import Grid, cells_of
from semifed.studies.ground import ground_of, joined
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
    in_file = Grid.parse(fields)
    grid = overridden(in_file, asked, methods, {"seeds": seeds, "vary": vary, "target": target})
    given = base.updated(asked.given())
    # A thread count changes the last bits of a result, so it is fixed for the whole study.
    shared = {"threads": 1} | {
        k: v for k, v in given.given().items() if k not in ("out", "workers")
    }
    cells = cells_of(grid, Config(**shared), parts, published_in(in_file, base))

    folder = Path(given.out).expanduser() if given.out else RunFolder.for_new_run(None).path
    # Names and paths are in each run's settings.
    data, model = (None if isinstance(own, str | os.PathLike) else own for own in (data, model))
    planned = Study(title=grid.title, target=grid.target, cells=tuple(cells))
    return _carry_out(planned, Runner(folder, data, model, parts), given.workers, quiet)


def resume_study(runner: Runner, workers: int | None, quiet: bool) -> Comparison:
    if isinstance(runner.data, str | os.PathLike):
        raise SemifedError(
            "A study cannot follow its data. Put the data back, and leave out --data."
        )
    return _carry_out(Study.read(runner.study), runner, workers, quiet)


def _carry_out(planned: Study, runner: Runner, workers: int | None, quiet: bool) -> Comparison:
    folder, reporter, place = runner.study, Reporter(quiet=quiet), RunFolder(runner.study)
    if not is_study(folder):
        place.refuse_if_used()
    pending = [cell for cell in planned.cells if not cell.run_in(folder).summary.exists()]
    planned = planned.model_copy(update={"ground": ground_of(planned, runner, bool(pending))})
    with place.locked(), resume_advice(place, reporter):
        study = joined(folder, planned)
        study.write(folder)
        pending = [cell for cell in pending if cell.folder not in study.diverged]
        total, failures = len(planned.cells), []
        reporter.say(f"{counted(total, 'run')}, {len(pending):,} to do. Writing to {folder}")
        done, endings = total - len(pending), run_cells(runner, pending, workers)
        with reporter.task("Run", total, done) as advance, closing(endings):
            for count, (cell, ending) in enumerate(endings, done + 1):
                for note in (note for note in ending.notes if note not in reporter.notes):
                    reporter.note(note)
                if ending.diverged:
                    reporter.say(f"{cell.folder}: {ending.error}")
                    study.diverged[cell.folder] = ending.error
                    study.write(folder)
                elif ending.error:
                    failures.append(f"'{cell.folder}': {ending.error}")
                advance(count, cell.folder)
        write_report(folder)
    if failures:
        raise SemifedError(
            f"{len(failures):,} of {counted(total, 'run')} could not be done; the table in "
            f"'{folder}' has the rest. The first was {failures[0]}"
        )
    return Comparison(folder)
