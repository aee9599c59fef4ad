"""`resume`, for a simulated run, a real one and a study alike."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from semifed.core.errors import SemifedError
from semifed.core.part import Part
from semifed.deployment.serving import resume_serving
from semifed.experiment.launch import resume_simulation
from semifed.experiment.result import Result
from semifed.runs.folder import RunFolder
from semifed.runs.study import is_study
from semifed.studies.comparing import Comparison, resume_study
from semifed.studies.running import Runner


def resume(
    folder: str | os.PathLike[str],
    *,
    workers: int | None = None,
    device: str | None = None,
    data: Any = None,
    model: nn.Module | None = None,
    parts: Sequence[Part] = (),
    quiet: bool = False,
) -> Result | Comparison:
    """Go on from the last checkpoint, to the same weights as if the run had never stopped.

    Objects that were passed to `run` must be passed again. `data` may also be a new path of the
    same data. Another `device` changes the last bits. A real run listens for its sites again.
    """
    if is_study(path := Path(folder).expanduser()):
        return resume_study(Runner(path, data, model, parts, device), workers, quiet)
    run = RunFolder.open(os.fspath(folder))
    if not run.is_served:
        return resume_simulation(
            run, {"workers": workers, "device": device}, data, model, parts, quiet
        )
    if workers or device or data is not None:
        raise SemifedError("A run at real sites takes no --workers, --device or --data.")
    return resume_serving(run, quiet=quiet)
