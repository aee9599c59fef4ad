"""FedAvg at MOON's settings by a plain loop, on the split that semifed draws from a seed.

python benchmarks/plain_fedavg.py [--cifar10 PATH] [--seed N] [--rounds N]
"""

import argparse
import copy
import sys
from pathlib import Path

import plain_loop
import torch
from split_skew import training_owners

from semifed.data.catalogue import ReadOptions
from semifed.data.readers import read_data


def play_round(network, data, owners):
    mean = {name: torch.zeros_like(value) for name, value in network.state_dict().items()}
    for own in (owners == client for client in range(plain_loop.CLIENTS)):
        local = copy.deepcopy(network)
        plain_loop.train(local, data, own, plain_loop.EPOCHS_IN_ROUND)
        for name, value in local.state_dict().items():
            mean[name] += own.mean() * value
    network.load_state_dict(mean)


def main():
    sys.path.append(str(Path(__file__).with_name("speed")))
    from ours import cifar_arrays

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--cifar10", default="cifar10")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    data = cifar_arrays(options.cifar10)
    owners = training_owners(read_data(options.cifar10, ReadOptions()), options.seed)
    torch.manual_seed(options.seed)
    network = plain_loop.new_network()
    for number in range(1, options.rounds + 1):
        play_round(network, data, owners)
        print(f"round {number}: {plain_loop.accuracy(network, data):.2%}", flush=True)


if __name__ == "__main__":
    main()
