"""semifed beside its peers, on the same work. It goes on where it stopped. Linux only.

python benchmarks/speed OUT [WORK ...] [--cifar10 PATH] [--device cuda] [--repeats N]
                        [--all-workers]

Repeats alternate. With --all-workers, each peer first runs once with each of its worker settings,
and keeps its best. Results are kept in OUT, so take a new one after a change to the code.
"""

import argparse
import json
import os
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

import ours
import torch
from contenders import measure
from works import WORKS, Job

from semifed.core.hardware import native_precision

CORES = len(os.sched_getaffinity(0))
# The first of each was the best on two cores, or level with it.
WORKER_SETTINGS = {
    "cpu": {"plain": [0, CORES // 2], "flower": [CORES, 1], "pfl": [CORES, 1]},
    "cuda": {"plain": [CORES * 3 // 4]},
}


class Race:
    def __init__(self, name, options):
        self.options, folder = options, options.out / f"{options.device}-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        self.job = Job(WORKS[options.device][name], str(folder), options.device, 0, "float32")
        self.record = self.job.path("runs.json")
        self.runs = json.loads(self.record.read_text()) if self.record.exists() else {}

    def run(self, contender, workers, precision, times=1):
        """The medians of this entry's runs."""
        runs = self.runs.setdefault(f"{contender} {workers} {precision}", [])
        while len(runs) < times:
            if not self.job.path("start.safetensors").exists():
                ours.hand_over(self.job, self.options.cifar10)
            job = replace(self.job, workers=workers, precision=precision)
            runs.append(measure(contender, job, self.options.out))
            self.record.write_text(json.dumps(self.runs, indent=1))
        return {key: median(run[key] for run in runs) for key in runs[0]}

    def seconds(self, entry):
        return self.run(*entry)["round"]

    def results(self):
        device = self.options.device
        precisions = dict.fromkeys([native_precision(torch.device(device)), "float32"])
        entries = [("ours", 0, precision) for precision in precisions]
        for entry in entries:
            self.run(*entry)
        tried = slice(None if self.options.all_workers else 1)
        peers = [
            min(((peer, workers, "float32") for workers in settings[tried]), key=self.seconds)
            for peer, settings in WORKER_SETTINGS[device].items()
        ]
        entries += peers
        if "bfloat16" in precisions:
            entries.append((*min(peers, key=self.seconds)[:2], "bfloat16"))
        for times in range(1, self.options.repeats + 1):
            results = {entry: self.run(*entry, times) for entry in entries}
        return results, min(map(self.seconds, peers))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    parser.add_argument("works", nargs="*", default=["*"])
    parser.add_argument("--cifar10", default="cifar10")
    parser.add_argument("--device", choices=WORKS, default="cpu")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--all-workers", action="store_true")
    options = parser.parse_args()
    for name in WORKS[options.device]:
        if any(fnmatch(name, pattern) for pattern in options.works):
            results, fastest_peer = Race(name, options).results()
            print(f"{name:30}   round  speed   whole   memory  accuracy")
            for (contender, workers, precision), got in results.items():
                title = f"{contender} {precision}" + (f", {workers} workers" if workers else "")
                print(
                    f"  {title:28}{got['round']:7.3f}s {fastest_peer / got['round']:5.1f}x "
                    f"{got['whole']:6.0f}s {got['memory'] / 1e6:6.0f}MB {got['accuracy']:8.1%}",
                    flush=True,
                )


main()
