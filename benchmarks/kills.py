"""Kill runs at random moments, resume them, and compare each with an unbroken one.

python benchmarks/kills.py [KILLS]

A run is killed up to five times, so that kills also land in a resume. Moments are drawn from the
time between its folder appearing and its end.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FLAGS = "--data digits --model compact --method semifed+moon+scaffold --labels 200 --clients 6"
FLAGS += " --rounds 60 --workers 2 --set width=8 --set clients_per_round=4 --set local_steps=2"
FLAGS += " --set checkpoint_seconds=0 --set vote.rounds=5,25,45 --set vote.thresholds=0.3"
KILLS_FOR_A_RUN = 5


def start(folder):
    words = ["resume", folder] if folder.exists() else ["run", *FLAGS.split(), "--out", folder]
    command = [sys.executable, "-m", "semifed", *words, "--quiet"]
    manifest = folder / "run.json"
    before = manifest.exists() and manifest.stat().st_mtime_ns
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None and (manifest.exists() and manifest.stat().st_mtime_ns) == before:
        time.sleep(0.002)
    return process


def outcome(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return (folder / "model.safetensors").read_bytes(), [line | {"seconds": 0} for line in lines]


def main(scratch, wanted):
    process, began = start(scratch / "unbroken"), time.monotonic()
    assert process.wait() == 0
    log = (scratch / "unbroken/metrics.jsonl").read_text().splitlines()
    start_up, whole = json.loads(log[0])["seconds"], json.loads(log[-1])["seconds"]
    print(f"unbroken: {time.monotonic() - began:.1f} s")
    rng, kills, runs = random.Random(0), 0, 0
    while kills < wanted:
        folder, runs = scratch / str(runs), runs + 1
        for _ in range(min(KILLS_FOR_A_RUN, wanted - kills)):
            process = start(folder)
            time.sleep(rng.uniform(start_up / 2, start_up + (whole - start_up) / 2))
            if (folder / "summary.json").exists():
                process.wait()
                break
            workers = process.children()
            process.kill()
            process.wait()
            kills += 1
            assert not psutil.wait_procs(workers, timeout=10)[1], "a worker outlived its parent"
        assert start(folder).wait() == 0
        assert outcome(folder) == outcome(scratch / "unbroken"), f"run {runs} differs"
    print(f"{kills} kills in {runs} runs: each ended with the same weights and the same log.")


with tempfile.TemporaryDirectory() as name:
    main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 50)
