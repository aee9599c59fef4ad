"""A turn on a GPU: its second step is recorded as a CUDA graph, which then runs for the rest."""

from collections.abc import Callable, Iterator

import torch

from semifed.federation.feed import Batch, Chunk, steps_in
from semifed.federation.lane import Lane
from semifed.federation.turn_log import TurnLog

# Recording costs about two steps.
FEWEST_STEPS = 6


def replay_steps(
    lane: Lane, step: Callable[[Batch], None], feed: Iterator[Chunk], steps: int, log: TurnLog
) -> Iterator[None]:
    """A graph reads fixed addresses, so each chunk is copied over the first."""
    staged = {name: stacked.clone() for name, stacked in next(feed).items()}
    cursor = torch.zeros(1, dtype=torch.int64, device=lane.device)

    def step_at_cursor() -> None:
        step({name: stacked.index_select(0, cursor)[0] for name, stacked in staged.items()})
        cursor.add_(1)

    # The first step makes what the others only update, such as the optimiser's momentum.
    step_at_cursor()
    with log.repeating(steps - 1), lane.recorded(step_at_cursor) as replay:
        for _ in range(steps_in(staged) - 1):
            replay()
        yield
        for chunk in feed:
            for name, stacked in chunk.items():
                staged[name][: len(stacked)].copy_(stacked)
            cursor.zero_()
            for _ in range(steps_in(chunk)):
                replay()
            yield
