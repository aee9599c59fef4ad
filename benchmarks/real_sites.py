"""What real connections cost: python benchmarks/real_sites.py [overhead|vote]

`overhead` compares a round of three sites on loopback with the same round simulated on three
workers. `vote` sends ResNet-50 models among three sites, checks the result against the simulation,
and reports the coordinator's peak memory. The images are noise, since only sizes matter here.
"""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SITES = ("east", "north", "south")
COMMAND = [sys.executable, "-m", "semifed"]
SMALL_STEP = (
    "--set local_steps=1 --set client.batch_size={0} --set client.unlabelled_batch_size={0}"
)
TRIALS = {
    "overhead": f"--model compact --rounds 30 --set teacher.start=0 {SMALL_STEP.format(16)}",
    "vote": f"--model resnet50 --method semifed --rounds 2 {SMALL_STEP.format(2)}",
}


def write_images(root):
    rng = np.random.default_rng(0)
    for site in SITES:
        for folder in ("train/a", "train/b", "train/unlabelled", "test/a", "test/b"):
            (root / site / folder).mkdir(parents=True)
            for index in range(16 if folder.startswith("train") else 2):
                pixels = rng.integers(0, 256, (32, 32, 3), np.uint8)
                Image.fromarray(pixels).save(root / site / folder / f"{index}.png")


def start(root, line):
    return subprocess.Popen([*COMMAND, *line.split()], cwd=root, stdout=subprocess.DEVNULL)


def peak_memory(process):
    """Of the process and its children together, sampled until it ends."""
    peak, parent = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (parent, *parent.children())))
        time.sleep(0.05)
    return peak


def round_seconds(run):
    ends = [
        json.loads(line)["seconds"] for line in (run / "metrics.jsonl").read_text().splitlines()
    ]
    return statistics.median(after - before for before, after in pairwise(ends))


def trial(root, name):
    write_images(root / "data")
    flags = f"{TRIALS[name]} --set threads=1 --quiet"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start(root, f"invite {' '.join(SITES)} --host localhost --port {port} --out federation").wait()
    coordinator = start(root, f"serve federation --out real {flags}")
    sites = [
        start(root, f"join federation/{site}.kit --data data/{site} --share-model --threads 1 -q")
        for site in SITES
    ]
    peak = peak_memory(coordinator)
    for site in sites:
        site.wait()
    start(root, f"run --data data --partition folders --workers 3 --out simulated {flags}").wait()

    real, simulated = root / "real", root / "simulated"
    models = {(run / "model.safetensors").read_bytes() for run in (real, simulated)}
    sent = json.loads((real / "summary.json").read_text())["bytes_sent"]
    print(f"{name}: {'the same model' if len(models) == 1 else 'DIFFERENT MODELS'}")
    print(
        f"  a round: {round_seconds(real):.3f} s real, {round_seconds(simulated):.3f} s simulated"
    )
    print(f"  {sent / 1e6:,.0f} MB sent; the coordinator's peak memory was {peak / 1e6:,.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or TRIALS:
        with tempfile.TemporaryDirectory() as folder:
            trial(Path(folder), name)
