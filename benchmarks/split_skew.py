"""How skewed each seed's split is, for the runs of MOON's CIFAR-10 column.

python benchmarks/split_skew.py CIFAR10
"""

import sys

import numpy as np
from scipy.stats import entropy

from semifed.data.catalogue import ReadOptions
from semifed.data.partition import Partition
from semifed.data.readers import read_data
from semifed.data.simulate import Layout, make_sites

DRAWS, SHOWN = 200, 3


def effective_classes(catalogue, seed):
    """The exponential of a client's class entropy, averaged over images. An even split has 10."""
    layout = Layout(Partition.parse("dirichlet:0.5"), 10, 50_000, dirichlet_rule="moon", seed=seed)
    counts = [np.bincount(site.labels) for site in make_sites(catalogue, layout)]
    return np.average([np.exp(entropy(c)) for c in counts], weights=[c.sum() for c in counts])


def main():
    catalogue = read_data(sys.argv[1], ReadOptions())
    draws = np.array([effective_classes(catalogue, seed) for seed in range(DRAWS)])
    for seed, own in enumerate(draws[:SHOWN]):
        print(f"seed {seed}: {own:.2f} classes, milder than {(draws < own).mean():.0%} of {DRAWS}")


if __name__ == "__main__":
    main()
