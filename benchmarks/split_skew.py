"""How skewed each seed's split is, for the runs of MOON's CIFAR-10 column.

python benchmarks/split_skew.py CIFAR10
"""

import sys

import numpy as np
from scipy.stats import entropy

from semifed.data.catalogue import ReadOptions, Split
from semifed.data.partition import Partition
from semifed.data.readers import read_data
from semifed.data.simulate import Layout, make_sites

SEEDS = 3
ALIKE = "truck", "automobile"


def sites_of(catalogue, seed):
    layout = Layout(Partition.parse("dirichlet:0.5"), 10, 50_000, dirichlet_rule="moon", seed=seed)
    return make_sites(catalogue, layout)


def training_owners(catalogue, seed):
    """The client of each training image."""
    owners = np.full(len(catalogue.labels), -1)
    for index, site in enumerate(sites_of(catalogue, seed)):
        owners[site.rows] = index
    return owners[catalogue.rows(Split.TRAIN)]


def effective_classes(counts):
    """The exponential of a client's class entropy, averaged over images. An even split has 10."""
    return np.average(np.exp(entropy(counts, axis=1)), weights=counts.sum(1))


def main():
    catalogue = read_data(sys.argv[1], ReadOptions())
    classes = list(catalogue.classes)
    for seed in range(SEEDS):
        sites = sites_of(catalogue, seed)
        counts = np.array([np.bincount(site.labels, minlength=len(classes)) for site in sites])
        pairs = counts[:, [classes.index(name) for name in ALIKE]].min(1).sum()
        print(
            f"seed {seed}: in effect {effective_classes(counts):.2f} classes at a client; "
            f"{pairs:,} trucks can be paired with an automobile at their own client"
        )


if __name__ == "__main__":
    main()
