"""The command's time and peak memory at ten times the clients, the images and the rounds.

python benchmarks/speed/growth.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from contenders import watched

# Enough images that a hundred clients still fill their batches.
BASE = {"clients": 10, "images": 4000, "rounds": 4}
FLAGS = "--model compact --set width=32 --labels 50% --set client.batch_size=16"
FLAGS += " --set client.unlabelled_batch_size=16 --set eval_every=1000"


def command(*words):
    words = [sys.executable, "-m", "semifed", *map(str, words)]
    return watched(words, stdout=subprocess.DEVNULL)


def images_file(count):
    path, rng = Path(f"{count}.npz"), np.random.default_rng(0)
    if not path.exists():
        images = rng.integers(0, 256, (count + 100, 24, 24, 3), np.uint8)
        labels = np.arange(count + 100) % 10
        np.savez(
            path,
            x_train=images[100:],
            y_train=labels[100:],
            x_test=images[:100],
            y_test=labels[:100],
        )
    return path


def run(method, clients, images, rounds, turn="local_steps=4"):
    out = Path(f"{method}-{clients}-{images}-{rounds}-{turn}")
    flags = ["--data", images_file(images), "--method", method, "--clients", clients]
    flags += ["--rounds", rounds, "--set", turn, *FLAGS.split(), "--out", out, "--quiet"]
    return command("run", *flags) | json.loads((out / "summary.json").read_text()) | {"out": out}


def compare(title, small, large):
    print(
        f"{title:28}{small['seconds']:6.1f} s to {large['seconds']:5.1f} s "
        f"({large['seconds'] / small['seconds']:4.1f}x), {small['memory'] / 1e6:5.0f} MB to "
        f"{large['memory'] / 1e6:5.0f} MB ({large['memory'] / small['memory'] - 1:+.0%}); "
        f"checkpoints {large.get('checkpoint_seconds', 0) / large['seconds']:.1%}",
        flush=True,
    )


def main():
    for method in ("moon+scaffold", "auto"):
        small = run(method, **BASE)
        for size in ("clients", "rounds"):
            compare(f"{method}, 10x {size}", small, run(method, **BASE | {size: 10 * BASE[size]}))
    # A turn is one epoch here, so that the work grows with the images.
    epochs = [run("auto", **BASE | {"images": n}, turn="local_epochs=1") for n in (2000, 20_000)]
    compare("auto, 10x images", *epochs)
    predictions = [
        command("predict", small["out"], images_file(n), "--out", "answers.csv", "--quiet")
        for n in (10_000, 100_000)
    ]
    compare("predict, 10x images", *(own | {"seconds": own["whole"]} for own in predictions))
    print(f"--help: {command('--help')['whole']:.1f} s")
    print(f"a run's time outside its rounds: {small['whole'] - small['seconds']:.1f} s")


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ["SEMIFED_CACHE"] = scratch
    main()
