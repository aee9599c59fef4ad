"""Identity and connections between machines. The only place that imports NVIDIA FLARE."""

from semifed.core.imports import require_extra

COORDINATOR = "server"
"""FLARE's name for the root of a network, and the name in the coordinator's certificate."""


def require_flare() -> None:
    require_extra("A real federation", "deploy", "nvflare")
