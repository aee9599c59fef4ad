"""Starting a module of ours as a process, with pipes to it."""

import os
import subprocess
import sys
from pathlib import Path


def start_child(module: str) -> "subprocess.Popen[bytes]":
    # An uninstalled checkout must be importable there too.
    search = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search))},
    )
