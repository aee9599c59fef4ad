"""Which unlabelled images are most worth a person's time."""

import torch
from torch import Tensor
from torch.nn import functional

# The choice is made among this many of the least certain images, which bounds its cost.
MOST_CANDIDATES = 4000


def rank_for_labelling(probabilities: Tensor, features: Tensor, count: int) -> list[int]:
    """Each pick is the image that most resembles the doubtful ones that no earlier pick does.

    So early picks are typical of a region where the model hesitates, and unlike each other. Every
    prefix of the list is a good batch.
    """
    top = probabilities.topk(2).values
    doubt = 1 - (top[:, 0] - top[:, 1])
    candidates = doubt.argsort(descending=True, stable=True)[:MOST_CANDIDATES]
    points = functional.normalize(features[candidates] - features.mean(0))
    likeness = (points @ points.T).clamp_(min=0).square_()
    doubt = doubt[candidates]
    covered, gains, picks = torch.zeros_like(doubt), likeness @ doubt, []
    for _ in range(min(count, len(candidates))):
        pick = int((gains * doubt).argmax())
        picks.append(pick)
        nearer = (likeness[pick] > covered).nonzero()[:, 0]
        before, after = covered[nearer, None], likeness[pick, nearer, None]
        gains -= doubt[nearer] @ (likeness[nearer].clamp(before, after) - before)
        covered[nearer] = after[:, 0]
        gains[pick] = float("-inf")
    ranked: list[int] = candidates[picks].tolist()
    return ranked
