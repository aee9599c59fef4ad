"""The work that every contender does, and the files through which it is handed over."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Work:
    """All rounds but the first are timed: it holds the start-up, and has no MOON term."""

    method: str
    model: str
    rounds: int
    clients: int = 10
    sampled: int | None = None
    partition: str = "dirichlet:0.5"
    epochs: int | None = None
    steps: int | None = None
    """Of a turn, if it is not counted in epochs."""
    test_images: int = 2000

    @property
    def is_semi_supervised(self):
        return self.method == "uda"

    @property
    def projection(self):
        return 0 if self.is_semi_supervised else 256


LR, MOMENTUM, WEIGHT_DECAY, BATCH = 0.01, 0.9, 1e-5, 64
MU, TAU, LABELS, WIDTH = 5, 0.5, 4000, 96

# `uda` is SemiFed's step; its vote is timed apart.
FEW_RESNET_STEPS = {"rounds": 2, "clients": 2, "partition": "iid", "test_images": 64}
WORKS = {
    "cpu": {
        "moon-cnn": Work("moon", "moon-cnn", 3, epochs=1),
        "fedavg-cnn": Work("fedavg", "moon-cnn", 3, epochs=1),
        "semifed-compact": Work("uda", "compact", 3, steps=3),
        "semifed-resnet50": Work("uda", "resnet50", steps=2, **FEW_RESNET_STEPS),
        "moon-resnet50": Work("moon", "resnet50", steps=2, **FEW_RESNET_STEPS),
        "semifed-resnet18": Work("uda", "resnet18", steps=3, **FEW_RESNET_STEPS),
        "moon-resnet18": Work("moon", "resnet18", steps=3, **FEW_RESNET_STEPS),
        "many-clients": Work("fedavg", "moon-cnn", 11, 1000, 50, "iid", steps=1),
    },
    "cuda": {
        "moon-cnn": Work("moon", "moon-cnn", 2, epochs=2),
        "fedavg-cnn": Work("fedavg", "moon-cnn", 2, epochs=2),
        "semifed-resnet50": Work("uda", "resnet50", 2, 4, steps=30, test_images=256),
        "moon-resnet50": Work("moon", "resnet50", 2, 4, steps=30, test_images=256),
    },
}


@dataclass(frozen=True)
class Job:
    """One contender's run of one work."""

    work: Work
    folder: str
    """Holds the images, the split and the first weights."""
    device: str
    workers: int
    precision: str
    """For a peer, bfloat16 also means channels-last and a fused optimiser."""

    def dumps(self):
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text):
        fields = json.loads(text)
        return cls(**fields | {"work": Work(**fields["work"])})

    def path(self, name):
        return Path(self.folder, name)

    def report(self, round_ends, accuracy):
        seconds = (round_ends[-1] - round_ends[0]) / (len(round_ends) - 1)
        self.path("result.json").write_text(json.dumps({"round": seconds, "accuracy": accuracy}))
