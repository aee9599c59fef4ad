"""Installing the peers, and running one contender under a watch on its time and memory."""

import json
import os
import site
import subprocess
import sys
import time
import venv
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).parent
# pfl is pure Python, and declares versions only up to 3.12.
PEERS = (["flwr[simulation]==1.42.0"], ["pfl==0.6.0", "--ignore-requires-python"])
NO_TELEMETRY = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
}
# Ray probes the network as it starts, and both peers listen: they get a loopback and no more.
LOOPBACK_ONLY = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && "$@"',
    "-",
]
# Reading a process's memory map is itself work.
SECONDS_BETWEEN_SAMPLES = 1


def peers_python(folder):
    """An environment of their own, which borrows this one's torch so that all run one build."""
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        borrowed = "\n".join([*site.getsitepackages(), str(HERE.parents[1] / "src")])
        (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(borrowed)
        for peer in PEERS:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *peer], check=True)
        (folder / "installed").touch()
    return python


def _command(contender, job, out):
    if contender in ("ours", "plain"):
        return [sys.executable, HERE / ("ours.py" if contender == "ours" else "peer_plain.py")]
    command = [*LOOPBACK_ONLY, peers_python(out / "peers")]
    if contender == "pfl" and job.workers > 1:
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={job.workers}"]
        command += ["--master-addr=127.0.0.1", "--master-port=29500"]
    return [*command, HERE / f"peer_{contender}.py"]


def _memory(process):
    """Of it and its children, with shared pages counted once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def watched(command, **options):
    """The seconds that a command takes, and its peak bytes."""
    process, began, peak = psutil.Popen(command, **options), time.monotonic(), 0
    while process.poll() is None:
        peak = max(peak, _memory(process))
        with suppress(psutil.TimeoutExpired):
            process.wait(SECONDS_BETWEEN_SAMPLES)
    return {"whole": time.monotonic() - began, "memory": peak}


def measure(contender, job, out):
    """Those two figures, with the seconds of a timed round and the accuracy."""
    result, log = job.path("result.json"), job.path(f"{contender}.log")
    result.unlink(missing_ok=True)
    command = [*_command(contender, job, out), job.dumps()]
    search = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    environment = os.environ | NO_TELEMETRY | {"PYTHONPATH": search, "GLOO_SOCKET_IFNAME": "lo"}
    with log.open("w") as output:
        whole = watched(command, env=environment, stdout=output, stderr=output)
    if not result.exists():
        sys.exit(f"{contender} failed:\n{log.read_text()[-3000:]}")
    return json.loads(result.read_text()) | whole
