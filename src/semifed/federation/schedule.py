"""Learning rates over the rounds."""

import math
from typing import Literal

Schedule = Literal["constant", "step", "cosine", "linear"]

STEP_POINTS = (0.5, 0.75)
STEP_FACTOR = 0.1


def schedule_factor(schedule: Schedule, round_number: int, rounds: int, warmup: int = 0) -> float:
    """The multiple of the learning rate in a round, counted from 1. It never reaches 0."""
    done = (round_number - 1) / rounds
    factor = {
        "constant": 1.0,
        "step": STEP_FACTOR ** sum(done >= point for point in STEP_POINTS),
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "linear": 1 - done,
    }[schedule]
    return factor * min(1.0, round_number / (warmup + 1))
