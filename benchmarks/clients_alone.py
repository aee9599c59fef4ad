"""MOON's baseline of each client alone, by semifed or by a plain loop that shares no training code.

python benchmarks/clients_alone.py plain|semifed [--cifar10 PATH] [--epochs N] [--split-seed N]

Both get the class counts that the authors' code draws from that seed, whose default is also 0.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import plain_loop
import torch
from plain_loop import CLASSES, CLIENTS, EPOCHS_IN_ROUND

import semifed


def owners_of(labels, seed):
    """NumPy's legacy generator, asked for a shuffle and then for shares, class by class."""
    generator, owners = np.random.RandomState(seed), np.full(len(labels), -1)
    for label in range(CLASSES):
        members = generator.permutation(np.flatnonzero(labels == label))
        has_room = np.bincount(owners[owners >= 0], minlength=CLIENTS) < len(labels) / CLIENTS
        shares = generator.dirichlet([0.5] * CLIENTS) * has_room
        ends = (np.cumsum(shares / shares.sum()) * len(members)).astype(int)[:-1]
        owners[members] = np.searchsorted(ends, np.arange(len(members)), side="right")
    return owners


def by_plain_loop(data, owners, epochs):
    torch.manual_seed(0)
    for client in range(CLIENTS):
        network = plain_loop.new_network()
        plain_loop.train(network, data, owners == client, epochs)
        yield plain_loop.accuracy(network, data)


def run_on_split(data, owners, **settings):
    """MOON's settings, with each training image at the client that `owners` names."""
    splits = {name: (data[f"x_{name}"], data[f"y_{name}"]) for name in ("train", "test")}
    sited = semifed.Data(**splits, sites=[f"client-{owner}" for owner in owners])
    return semifed.run(preset="moon-cifar10", data=sited, partition="column:site", **settings)


def by_semifed(data, owners, epochs):
    with tempfile.TemporaryDirectory() as scratch:
        result = run_on_split(
            data,
            owners,
            method="solo",
            rounds=epochs // EPOCHS_IN_ROUND,
            eval_every=epochs // EPOCHS_IN_ROUND,
            report=False,
            out=Path(scratch, "run"),
            quiet=True,
        )
    return [own["accuracy"] for own in result.summary["per_client"].values()]


def main():
    sys.path.append(str(Path(__file__).with_name("speed")))
    from ours import cifar_arrays

    contenders = {"plain": by_plain_loop, "semifed": by_semifed}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("contender", choices=contenders)
    parser.add_argument("--cifar10", default="cifar10")
    parser.add_argument("--epochs", type=int, default=300)
    parser.add_argument("--split-seed", type=int, default=0)
    options = parser.parse_args()
    data, accuracies = cifar_arrays(options.cifar10), []
    owners = owners_of(data["y_train"], options.split_seed)
    for accuracy in contenders[options.contender](data, owners, options.epochs):
        accuracies.append(accuracy)
        print(f"{accuracy:.1%}", flush=True)
    print(f"mean {np.mean(accuracies):.1%}, standard deviation {np.std(accuracies):.1%}")


if __name__ == "__main__":
    main()
