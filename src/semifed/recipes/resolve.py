"""The last step from settings to a recipe, with the checks that need every setting."""

import math

from semifed.core.errors import SemifedError
from semifed.federation.recipe import Recipe
from semifed.methods.fedprox import FedProx
from semifed.methods.moon import Moon
from semifed.methods.scaffold import Scaffold
from semifed.methods.teacher import Teacher
from semifed.methods.vote import Vote
from semifed.models.spec import BUILT_IN
from semifed.recipes.config import Config
from semifed.recipes.method import Method


def resolve(config: Config, method: Method, clients: int | None) -> tuple[Config, Recipe]:
    """`config` with every part's settings spelt out, and its recipe.

    The number of `clients` is None where sites can still join.
    """
    parts = method.parts(config.part_sections)
    recipe = Recipe(
        rounds=config.rounds or 1,
        parts=tuple(part for part in parts if part.is_active),
        client=config.client,
        server=config.server,
        local_steps=config.local_steps,
        local_epochs=config.local_epochs or 1,
        clients_per_round=config.clients_per_round,
        precision=config.precision,
        seed=config.seed,
        # Any other network may wait for a value or draw at random, which a graph would not repeat.
        graphs=config.graphs
        and bool(config.model in BUILT_IN or config.frozen)
        and all(part.replayable for part in parts),
    )
    _check(recipe, clients or math.inf)
    if config.frozen:
        _check_frozen(config, recipe)
    sections = {part.name: part.model_dump(mode="json", exclude_none=True) for part in parts}
    return config.updated(sections), recipe


def _check_frozen(config: Config, recipe: Recipe) -> None:
    """A method that would do nothing on fixed features is refused, not run in name only."""
    for part in recipe.parts:
        if isinstance(part, Moon) and not config.projection:
            remedy = "Start without --init" if config.init else "Leave projection out"
            raise SemifedError(
                "On a frozen backbone with no projection, every model has the same features, so "
                f"MOON would do nothing. {remedy}, or add --fine-tune."
            )
        if "strong" in part.trains_on and not (
            config.feature_views or config.augment.feature_dropout
        ):
            raise SemifedError(
                "With feature_views and augment.feature_dropout at 0, a frozen backbone has no "
                f"strong view for {part.name} to learn from. Raise one of them, or add "
                "--fine-tune."
            )


def _check(recipe: Recipe, clients: float) -> None:
    if (recipe.clients_per_round or 0) > clients:
        raise SemifedError(
            f"clients_per_round is {recipe.clients_per_round}, but there are {clients} clients."
        )
    for part in recipe.parts:
        if isinstance(part, Scaffold) and recipe.server.combine != "mean":
            raise SemifedError(
                "SCAFFOLD's control is a plain mean, through which one client could still steer "
                "the rest. Leave out scaffold, or server.combine."
            )
        if isinstance(part, Teacher) and part.offset_lr and recipe.server.combine != "mean":
            raise SemifedError(
                "The teacher's offsets follow a plain mean, through which one client could still "
                "steer the rest. Leave out teacher.offset_lr, or server.combine."
            )
        if isinstance(part, FedProx) and recipe.local_steps == 1:
            raise SemifedError(
                "FedProx does nothing in a turn of one step. Set local_steps to 2 or more."
            )
        if isinstance(part, Vote) and part.rounds[-1] > recipe.rounds:
            raise SemifedError(
                f"vote.rounds has a vote in round {part.rounds[-1]}, but the run ends with round "
                f"{recipe.rounds}. Move the vote, or leave vote.rounds out to have it placed."
            )
        if isinstance(part, Vote) and part.agreement != "all" and part.agreement > clients + 1:
            raise SemifedError(
                f"vote.agreement is {part.agreement}, but only {clients + 1} models vote: one for "
                "each client, and the global one."
            )
