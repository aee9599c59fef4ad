import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semifed import SemifedError
from semifed.data.catalogue import ReadOptions, Split
from semifed.data.holdout import hold_out, inseparable, stratified_sample
from semifed.data.partition import Partition
from semifed.data.readers import read_data
from semifed.data.simulate import Layout, make_sites


def catalogue_of(labels):
    return read_data((np.zeros((len(labels), 1, 1), np.uint8), labels), ReadOptions())


def class_counts(sites, pool):
    return np.array([np.bincount(site.truth[pool(site.labels)], minlength=10) for site in sites])


@given(
    st.lists(st.integers(-1, 3), min_size=1, max_size=120),
    st.sampled_from(["iid", "dirichlet:0.001", "dirichlet:0.5", "dirichlet:1e6", "classes:2"]),
    st.integers(1, 15),
    st.sampled_from(["clients", "clients:2", "server"]),
    st.sampled_from(["semifed", "moon"]),
    st.floats(0, 1),
)
def test_each_image_is_in_exactly_one_pool(labels, partition, clients, labels_at, rule, share):
    catalogue = catalogue_of(labels)
    kept = round(share * sum(label >= 0 for label in labels))
    layout = Layout(Partition.parse(partition), clients, kept, labels_at, dirichlet_rule=rule)
    try:
        sites = make_sites(catalogue, layout)
    except SemifedError:
        return
    assert sorted(np.concatenate([site.rows for site in sites])) == list(range(len(labels)))
    assert sum((site.labels >= 0).sum() for site in sites) == kept
    for site in sites:
        assert (
            site.labels[site.labels >= 0] == catalogue.labels[site.rows][site.labels >= 0]
        ).all()


def test_semifeds_rule_draws_the_two_pools_separately():
    layout = Layout(Partition.parse("dirichlet:0.5"), 10, 4000)
    sites = make_sites(catalogue_of(np.arange(20_000) % 10), layout)
    labelled, unlabelled = (
        class_counts(sites, lambda y: y >= 0),
        class_counts(sites, lambda y: y < 0),
    )
    assert labelled.sum(0).tolist() == [400] * 10
    assert labelled.std() > 30
    assert abs(np.corrcoef(labelled.ravel(), unlabelled.ravel())[0, 1]) < 0.3


def test_moons_rule_gives_a_full_client_no_more():
    layout = Layout(Partition.parse("dirichlet:0.5"), 10, 20_000, dirichlet_rule="moon")
    counts = class_counts(
        make_sites(catalogue_of(np.arange(20_000) % 10), layout), lambda y: y >= 0
    )
    full = counts.cumsum(1)[:, :-1] >= 2000
    assert full.any()
    assert not counts[:, 1:][full].any()


def test_classes_for_each_client():
    layout = Layout(Partition.parse("classes:2"), 10, 500)
    sites = make_sites(catalogue_of(np.arange(2000) % 10), layout)
    assert [len(set(site.truth)) for site in sites] == [2] * 10


def test_where_the_labels_are():
    catalogue = catalogue_of(np.arange(200) % 10)

    def labels_by_site(labels_at):
        sites = make_sites(catalogue, Layout(Partition.parse("iid"), 3, 40, labels_at))
        return {site.name: int((site.labels >= 0).sum()) for site in sites}

    assert labels_by_site("clients:1") == {"client-0": 40, "client-1": 0, "client-2": 0}
    assert labels_by_site("server") == {"client-0": 0, "client-1": 0, "client-2": 0, "server": 40}


def test_kept_labels_are_proportional_or_balanced_and_miss_no_class():
    labels, rng = np.repeat([0, 1, 2], [900, 97, 3]), np.random.default_rng(0)
    assert np.bincount(labels[stratified_sample(labels, 50, rng)]).tolist() == [44, 5, 1]
    balanced = stratified_sample(labels, 43, rng, balanced=True)
    assert np.bincount(labels[balanced]).tolist() == [20, 20, 3]


def test_a_hold_out_is_stratified_and_keeps_groups_and_copies_together():
    catalogue = catalogue_of(np.repeat([0, 1, 2], [300, 99, 1]))
    catalogue.groups = [str(row // 4) for row in range(400)]
    digests = np.arange(400, dtype=np.uint64)
    digests[4:200:8] = digests[0:196:8]
    hold_out(catalogue, Split.TEST, 80, inseparable(catalogue, digests), np.random.default_rng(0))
    held = catalogue.splits == Split.TEST
    assert np.bincount(catalogue.labels[held], minlength=3) == pytest.approx([60, 20, 0], abs=4)
    assert (held.reshape(-1, 4).std(1) == 0).all()
    assert not np.isin(digests[held], digests[~held]).any()
    assert not held[-1]


@pytest.mark.parametrize(
    "text", ["dirichlet", "dirichlet:0", "dirichlet:nan", "classes:1.5", "iid:3"]
)
def test_a_bad_partition_shows_a_good_one(text):
    with pytest.raises(SemifedError, match="Write it like"):
        Partition.parse(text)
