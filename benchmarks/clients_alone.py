"""MOON's baseline of each client alone, by semifed or by a plain loop that shares no training code.

python benchmarks/clients_alone.py plain|semifed [--cifar10 PATH] [--epochs N] [--split-seed N]

Both get the class counts that the authors' code draws from that seed, whose default is also 0.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import semifed

CLIENTS, CLASSES, BATCH, SHIFT, SIDE = 10, 10, 64, 4, 32
MEAN, STD = torch.tensor([125.3, 123.0, 113.9]), torch.tensor([63.0, 62.1, 66.7])
EPOCHS_IN_ROUND = 10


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


def normalised(images):
    return ((torch.tensor(images) - MEAN) / STD).permute(0, 3, 1, 2)


def plain_client(images, labels, test_images, test_labels, epochs):
    from tutorial import backbone

    body, size = backbone("moon-cnn")
    head = nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 256), nn.Linear(256, CLASSES)
    network = nn.Sequential(body, *head).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=1e-5)
    crops = functional.pad(images, [SHIFT] * 4, "reflect").unfold(2, SIDE, 1).unfold(3, SIDE, 1)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).unfold(0, BATCH, BATCH):
            top, left = torch.randint(2 * SHIFT + 1, (2, BATCH))
            batch = crops[rows, :, top, left]
            batch = batch.where(torch.rand(BATCH, 1, 1, 1) < 0.5, batch.flip(3))
            optimiser.zero_grad()
            functional.cross_entropy(network(batch), labels[rows]).backward()
            optimiser.step()
    with torch.no_grad():
        answers = torch.cat([network(batch).argmax(1) for batch in test_images.split(BATCH)])
    return (answers == test_labels).double().mean().item()


def by_plain_loop(data, owners, epochs):
    torch.manual_seed(0)
    test = normalised(data["x_test"]), torch.tensor(data["y_test"])
    for own in (owners == client for client in range(CLIENTS)):
        images, labels = normalised(data["x_train"][own]), torch.tensor(data["y_train"][own])
        yield plain_client(images, labels, *test, epochs)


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
