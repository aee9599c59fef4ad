"""Small inputs, and a federation that can be checked by hand."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from pyarrow import parquet
from safetensors.torch import load_file
from torch import nn

import semifed
from semifed.data.augment import Augmentation
from semifed.data.catalogue import ReadOptions
from semifed.data.readers import read_data
from semifed.data.site import Site
from semifed.data.views import PixelViews
from semifed.federation.client_state import StateStore
from semifed.federation.learner import Learner
from semifed.federation.responder import Responder
from semifed.federation.roster import call_roll
from semifed.federation.server import Server
from semifed.models.classifier import Classifier, Head
from semifed.transports.local import LocalTransport

REPOSITORY = Path(__file__).parents[1]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "semifed"]


def shared(name):
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"needs {name}, which is not part of the repository")
    return SHARED_DATA / name


def toy_images(count=240, side=8, classes=3, channels=3, seed=0):
    """Noise with stripes whose period is the class, so that mirroring and shifts keep it."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    stripes = (np.arange(side) // (labels[:, None] % 3 + 1)) % 2
    noise = rng.integers(0, 100, (count, side, side, channels))
    return (noise + 150 * stripes[:, :, None, None]).astype(np.uint8), labels


def encode(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def write_parquet(path, images, labels, names=None, **columns):
    features = {"label": {"_type": "ClassLabel", "names": names}} if names else {}
    cells = [{"bytes": encode(image), "path": None} for image in images]
    table = pa.table({"image": cells, "label": labels, **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table.replace_schema_metadata(metadata), path)
    return path


def weights_of(folder):
    return load_file(Path(folder) / "model.safetensors")


def same_weights(first, second):
    first, second = (weights_of(getattr(run, "folder", run)) for run in (first, second))
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def command(*arguments, **options):
    arguments = [*COMMAND, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, check=False, **options)


def small_model(classes=3):
    torch.manual_seed(0)
    backbone = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    return Classifier(backbone, Head(4, 0, classes), classes, [0.5] * 3, [0.25] * 3)


def make_sites(*pools):
    """A site for each (labelled, unlabelled) pair of sizes, over the rows of `toy_images`."""
    sites, start = [], 0
    for index, (labelled, unlabelled) in enumerate(pools):
        rows = np.arange(start, start + labelled + unlabelled)
        labels = np.where(rows < start + labelled, rows % 3, -1)
        sites.append(Site(f"site-{index}", rows, labels, rows % 3, {"test": (rows, rows % 3)}))
        start += len(rows)
    return sites


class Federation:
    """The two loops, with nothing around them."""

    def __init__(self, recipe, sites, folder, model=None, images=None):
        if images is None:
            images, _ = toy_images(sum(len(site.rows) for site in sites))
        cpu = torch.device("cpu")
        views = PixelViews(torch.from_numpy(images), Augmentation(shift=1), cpu)
        self.learner = Learner(model or small_model(), views, cpu, recipe)
        self.store = StateStore(folder)
        self.transport = LocalTransport(Responder(recipe, self.learner, sites, self.store))
        members = call_roll(self.transport, [site.name for site in sites])
        flat, classes = self.learner.flat, self.learner.model.classes
        self.server = Server(recipe, flat.weights(), flat.slots, classes, members, self.transport)
        self.rounds = recipe.rounds

    def play(self):
        return [self.server.play_round(number).line() for number in range(1, self.rounds + 1)]

    def state_of(self, client):
        return self.store.load(client, self.server.state_versions.get(client))


def write_images(root, *names, side=8):
    """A different image under each name."""
    for name in names:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(list(name.encode()))
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(path)
    return Path(root)


def write_photos(root, count=90, classes=("cat", "dog", "fox"), unlabelled=30, side=16, seed=0):
    """Class folders of toy images. The last few are unlabelled, with their class in the name."""
    images, labels = toy_images(count, side, len(classes), seed=seed)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = classes[label] if index < count - unlabelled else "unlabelled"
        Path(root, folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(root, folder, f"{seed}-{index}-is-{label}.png"))
    return Path(root)


def labels_in(path, **options):
    """Each image's class, or None."""
    catalogue = read_data(str(path), ReadOptions(**options))
    named = [catalogue.classes[label] if label >= 0 else None for label in catalogue.labels]
    return dict(zip(catalogue.names, named, strict=True))


def inspect(path, **options):
    return semifed.inspect(path, quiet=True, **options)
