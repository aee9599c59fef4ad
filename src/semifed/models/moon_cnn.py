"""The small network of MOON's CIFAR-10 experiments."""

from torch import nn

from semifed.core.errors import SemifedError

SMALLEST_SIDE = 16
FEATURES = 84


def moon_cnn(channels: int, side: int) -> nn.Module:
    if side < SMALLEST_SIDE:
        raise SemifedError(
            f"moon-cnn needs images of {SMALLEST_SIDE} pixels or more, and these have {side}. "
            "Use --model compact, or --set image_size=32."
        )
    final_side = ((side - 4) // 2 - 4) // 2
    # Pooling before the ReLU gives the paper's function on a quarter of the values.
    return nn.Sequential(
        nn.Conv2d(channels, 6, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * final_side**2, 120),
        nn.ReLU(),
        nn.Linear(120, FEATURES),
        nn.ReLU(),
    )
