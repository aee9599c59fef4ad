"""Semi-supervised federated training of image classifiers.

Names are imported on first use, so that `semifed --help` does not wait for torch.
"""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from semifed.core.errors import SemifedError
    from semifed.core.message import Message, Weights
    from semifed.core.part import Part, Pools, Round, Step, Turn, Update
    from semifed.data.readers.in_memory import Data
    from semifed.deployment.inviting import invite, uninvite
    from semifed.deployment.joining import join
    from semifed.deployment.serving import serve
    from semifed.experiment.inspection import inspect
    from semifed.experiment.launch import run
    from semifed.experiment.result import Result
    from semifed.inference.model import Model, load
    from semifed.inference.prediction import Predictions
    from semifed.recipes.config import Config
    from semifed.report.reporting import write_report
    from semifed.resuming import resume
    from semifed.studies.comparing import Comparison, compare

_HOMES = {
    "core.errors": ("SemifedError",),
    "core.message": ("Message", "Weights"),
    "core.part": ("Part", "Pools", "Round", "Step", "Turn", "Update"),
    "data.readers.in_memory": ("Data",),
    "experiment.inspection": ("inspect",),
    "experiment.launch": ("run",),
    "resuming": ("resume",),
    "deployment.inviting": ("invite", "uninvite"),
    "deployment.joining": ("join",),
    "deployment.serving": ("serve",),
    "experiment.result": ("Result",),
    "inference.model": ("Model", "load"),
    "inference.prediction": ("Predictions",),
    "report.reporting": ("write_report",),
    "studies.comparing": ("Comparison", "compare"),
    "recipes.config": ("Config",),
}
__all__ = [
    "Comparison",
    "Config",
    "Data",
    "Message",
    "Model",
    "Part",
    "Pools",
    "Predictions",
    "Result",
    "Round",
    "SemifedError",
    "Step",
    "Turn",
    "Update",
    "Weights",
    "compare",
    "inspect",
    "invite",
    "join",
    "load",
    "resume",
    "run",
    "serve",
    "uninvite",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            callers_state = random.getstate()  # Importing rich draws from it.
            home = import_module(f"{__name__}.{module}")
            random.setstate(callers_state)
            return getattr(home, name)
    raise AttributeError(f"module 'semifed' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
