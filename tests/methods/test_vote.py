import pytest
import torch
from helpers import Federation, make_sites
from hypothesis import given
from hypothesis import strategies as st

from semifed import Message, Pools, Round, Turn, Update
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.methods.vote import Vote


class Tables:
    """A trainee whose models are tables of probabilities."""

    asked = 0

    def frozen(self, table):
        return table

    def predict(self, table, positions):
        self.asked += len(positions)
        return table[positions]

    def log_pseudo_labels(self, name, positions, labels):
        pass


def hold_vote(tables, clients=None, **settings):
    vote = Vote(**{"rounds": (1,), "thresholds": (0.6,), **settings})
    server = Round(1, 1, clients or len(tables) - 1, tables[0], tables[0], Message())
    for table in tables[1:]:
        vote.absorb(server, Update(table, 0, Message()))
    none = torch.zeros(0, dtype=torch.int64)
    pools, state, trainee = Pools(none, none, torch.arange(tables.shape[1])), Message(), Tables()
    for table, inbox in vote.exchange(server):
        turn = Turn(1, 1, trainee, pools, 0, table, 0, state, inbox)
        vote.answer(turn)
    after = vote.select(turn, pools)
    assert (
        sorted([*after.labelled.tolist(), *after.unlabelled.tolist()]) == pools.unlabelled.tolist()
    )
    return dict(zip(after.labelled.tolist(), after.labels.tolist(), strict=True)), trainee.asked


def tables_of(*first_class):
    """For each model, the probability of class 0 for each image."""
    chance = torch.tensor(first_class)
    return torch.stack([chance, 1 - chance], dim=2)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_stopping_early_accepts_what_the_full_vote_would(seed, agreement):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(1, 60, 3, generator=generator) + torch.randn(
        5, 60, 3, generator=generator
    )
    confidence, choice = logits.softmax(2).max(2)
    expected = {}
    for image in range(60):
        votes = choice[confidence[:, image] >= 0.6, image].bincount(minlength=3).tolist()
        if max(votes) >= agreement and votes.count(max(votes)) == 1:
            expected[image] = votes.index(max(votes))
    assert hold_vote(logits.softmax(2), agreement=agreement)[0] == expected


def test_an_abstention_ends_a_unanimous_vote_at_once():
    accepted, asked = hold_vote(tables_of([0.9, 0.55, 0.1], [0.9, 0.9, 0.9], [0.9, 0.9, 0.1]))
    assert accepted == {0: 0}
    assert asked == 3 + 2 + 1


def test_a_tie_is_no_majority():
    assert hold_vote(tables_of([0.9], [0.9], [0.1], [0.1]), agreement=2)[0] == {}


def test_the_cap_keeps_the_most_confident():
    assert hold_vote(tables_of([0.7, 0.01, 0.9], [0.7, 0.01, 0.9]), cap=2)[0] == {1: 1, 2: 0}


@pytest.mark.parametrize(("agreement", "accepted"), [(11, {0: 0}), (7, {0: 0, 1: 0})])
def test_agreement_is_relative_to_the_models_present(agreement, accepted):
    tables = tables_of([0.9, 0.9], [0.9, 0.9], [0.9, 0.1])
    assert hold_vote(tables, clients=10, agreement=agreement)[0] == accepted


def test_accepted_images_stay_and_the_votes_traffic_is_counted(tmp_path):
    vote = Vote(rounds=(1, 3), thresholds=(0.0,), agreement=2, cap=5)
    recipe = Recipe(3, (vote,), LocalTraining(lr=0.1), local_steps=2)
    federation = Federation(recipe, make_sites((9, 20), (9, 20), (9, 20)), tmp_path)
    lines = federation.play()
    assert [line.get("accepted") for line in lines] == [15, None, 15]
    assert len(federation.state_of("site-0").tensors["vote/accepted"].unique()) == 10
    model = federation.server.model.as_message("").payload_bytes
    assert lines[1]["bytes_sent"] == 3 * 2 * model
    assert lines[0]["bytes_sent"] == 3 * 2 * model + 3 * 4 * model
