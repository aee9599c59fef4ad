"""The runs behind docs/accuracy.md. It passes over finished runs, and resumes stopped ones.

python benchmarks/accuracy.py OUT [CASE ...] [--cifar10 PATH] [--fashion-mnist PATH] [--workers N]
                              [--effort E] [--set KEY=VALUE ...]

A CASE may be a pattern, such as 'ablation-*'. With none, it lists the cases and their results.
The `hard-*` cases need `python benchmarks/hard_sets.py FASHION_MNIST OUT/sets` first, and
`ablation-proxyfl` needs `examples` on PYTHONPATH. Take a new OUT for each choice of --set.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

SKEWED = "--model compact --partition dirichlet:0.5"
CIFAR = f"--data {{cifar10}} {SKEWED} --labels 4000 --set balanced_labels=true"
TUNING = f"{CIFAR} --set validation=5000 --set score_on=validation"
HARD = f"{SKEWED} --data {{out}}/sets/"

# Each of these is run twice: with `auto`, and with the labels alone.
PAIRS = {
    **{f"main-{seed}": f"{CIFAR} --seed {seed}" for seed in range(3)},
    "two-minutes": f"{CIFAR} --effort 0.12",
    "ten-times": f"{CIFAR} --effort 10",
    "skewed-1000": f"{CIFAR} --labels 1000",
    "skewed-2000": f"{CIFAR} --labels 2000",
    "iid-1000": f"{CIFAR} --partition iid --labels 1000",
    "iid-2000": f"{CIFAR} --partition iid --labels 2000",
    "iid-4000": f"{CIFAR} --partition iid",
    "one-site": f"{CIFAR} --labels-at clients:1",
    "server": f"{CIFAR} --labels-at server",
    "very-skewed": f"{CIFAR} --partition dirichlet:0.1",
    "fashion": f"--data {{fashion_mnist}} {SKEWED} --labels 500",
    "hard-foreign": f"{HARD}foreign.npz --labels 250",
    "hard-long-tail": f"{HARD}long-tail.npz --labels 500",
    "hard-two-classes": f"{HARD}two-classes.npz --labels 100",
    "hard-many-classes": f"{HARD}many-classes.npz --labels 2000",
}
ABLATIONS = {
    "nothing": "",
    "labels-only": "--method fedavg",
    "skew": "--set teacher.prior=0 --set teacher.adjust=0 --set teacher.debias=0",
    "offsets": "--set teacher.offset_lr=0",
    "agreement": "--set teacher.second_opinions=0",
    "weights": "--set teacher.doubt=0",
    "statistics": "--set client.batch_statistics=1",
    "moon": "--method auto+moon",
    "fixmatch": "--method fixmatch",
    "sage": "--method sage",
    "proxyfl": "--method auto+proxyfl:ProxyFL",
}
CASES = {
    **PAIRS,
    **{f"{name}-alone": f"{flags} --method fedavg" for name, flags in PAIRS.items()},
    **{f"ablation-{name}": f"{TUNING} {flags}" for name, flags in ABLATIONS.items()},
}


def folder_of(name, options):
    return options.out / (f"{name}-at-{options.effort}" if options.effort else name)


def run(name, options):
    folder = folder_of(name, options)
    if (folder / "summary.json").exists():
        return
    words = ["resume", folder]
    if not (folder / "run.json").exists():
        flags = [word.format(**vars(options)) for word in shlex.split(CASES[name])]
        flags += ["--effort", options.effort] if options.effort else []
        flags += [word for change in options.set for word in ("--set", change)]
        words = ["run", *flags, "--out", folder]
    words += ["--workers", options.workers] if options.workers else []
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "semifed", *words, "--quiet"], check=True)
    print(f"{name}: the whole command took {time.monotonic() - began:.0f} s")


def describe(folder):
    if not (folder / "summary.json").exists():
        return ""
    summary = json.loads((folder / "summary.json").read_text())
    return "{accuracy:.2%} after {rounds} rounds and {seconds:.0f} s".format(**summary)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--cifar10", default="cifar10")
    parser.add_argument("--fashion-mnist", default="fashion-mnist")
    parser.add_argument("--workers")
    parser.add_argument("--effort")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    for name in sorted(CASES):
        if any(fnmatch(name, pattern) for pattern in options.cases):
            run(name, options)
        elif options.cases:
            continue
        print(f"{name:24} {describe(folder_of(name, options))}")


if __name__ == "__main__":
    main()
