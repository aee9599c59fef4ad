"""`invite`: who belongs to a federation."""

import os
from pathlib import Path

from semifed.transports.flare.kits import Federation


def invite(
    *names: str, out: str | os.PathLike[str], host: str | None = None, port: int | None = None
) -> list[Path]:
    """Write a kit for each site into the federation's folder `out`, which the first call makes."""
    return Federation(Path(out).expanduser()).invite(names, host, port)


def uninvite(*names: str, out: str | os.PathLike[str]) -> None:
    """Their kits stop working at once, in a run that is under way too."""
    Federation(Path(out).expanduser()).remove(names)
