"""FedAvg at MOON's settings, on a seed's split in which two classes have changed places.

python benchmarks/swapped_classes.py OUT [--cifar10 PATH] [--seed N] [--swap CLASS CLASS]

Every client keeps its size and its skew, so only the classes that meet at a client differ.
"""

import argparse
import sys
from pathlib import Path

from clients_alone import run_on_split
from split_skew import training_owners

from semifed.data.catalogue import ReadOptions
from semifed.data.readers import read_data


def main():
    sys.path.append(str(Path(__file__).with_name("speed")))
    from ours import cifar_arrays

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cifar10", default="cifar10")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--swap", nargs=2, default=["truck", "cat"])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    catalogue = read_data(options.cifar10, ReadOptions())
    data, owners = cifar_arrays(options.cifar10), training_owners(catalogue, options.seed)
    one, other = (data["y_train"] == catalogue.classes.index(name) for name in options.swap)
    owners[one], owners[other] = owners[other], owners[one]

    run_on_split(
        data,
        owners,
        method="fedavg",
        seed=options.seed,
        rounds=options.rounds,
        threads=1,
        out=options.out,
    )


if __name__ == "__main__":
    main()
