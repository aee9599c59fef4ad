"""The page of a run, of a study, or of several runs side by side."""

import os
from pathlib import Path

from semifed.core.errors import SemifedError
from semifed.report.facts import Run
from semifed.report.rows import Row, rows_of
from semifed.report.table import write_tables
from semifed.runs.folder import RunFolder
from semifed.runs.study import Study, is_study

PathLike = str | os.PathLike[str]


def write_report(
    *folders: PathLike,
    out: PathLike | None = None,
    images: PathLike | None = None,
    quiet: bool = False,
) -> list[Path]:
    """Write `report.html` into each folder, and return the pages.

    Args:
        folders: Of finished runs, or of studies.
        out: Write one page there instead, on which several runs stand side by side.
        images: Labelled data from which to show one run's most confident mistakes.
        quiet: Show no progress.
    """
    # Matplotlib takes a second to import, which no run should wait for at its start.
    from semifed.report import examples, pages

    paths = [Path(folder).expanduser() for folder in folders]
    page = None if out is None else Path(out).expanduser()
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise SemifedError(f"The name '{out}' must end in .html.")
    if images is not None and (len(paths) != 1 or is_study(paths[0])):
        raise SemifedError("--images shows one model's mistakes, so give the folder of one run.")
    if page and len(paths) > 1:
        return [pages.write_study_page("Runs side by side", _side_by_side(paths), page, None)]
    written = []
    for path in paths:
        if is_study(path):
            study = Study.read(path)
            rows = rows_of(study, path)
            if page is None:
                write_tables(rows, path)
            places = (page, None) if page else (path / pages.PAGE, path / "plots")
            written.append(pages.write_study_page(study.title, rows, *places))
        else:
            run = _finished(path)
            mistakes = [] if images is None else examples.mistakes(run, images, quiet=quiet)
            written.append(pages.write_run_page(run, page, mistakes))
    return written


def _finished(path: Path) -> Run:
    folder = RunFolder.open(path)
    if not folder.summary.exists():
        raise SemifedError(f"The run in '{path}' has not finished. Go on with `semifed resume`.")
    return Run(folder)


def _side_by_side(paths: list[Path]) -> list[Row]:
    names = [path.absolute().name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    rows: list[Row] = []
    for name, path in zip(names, paths, strict=True):
        if is_study(path):
            rows += rows_of(Study.read(path), path)
        else:
            run = _finished(path)
            rows.append(Row(name, {}, runs={run.config.seed: run}, planned=1))
    return rows
