"""Identity and connections between machines. The only place that imports NVIDIA FLARE."""

from importlib.util import find_spec

from semifed.core.errors import SemifedError

COORDINATOR = "server"
"""FLARE's name for the root of a network, and the name in the coordinator's certificate."""


def require_flare() -> None:
    if find_spec("nvflare") is None:
        raise SemifedError(
            "Real federations need the deploy extra. In a clone, run: pip install '.[deploy]'"
        )
