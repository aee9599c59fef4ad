import itertools
import os
import tempfile

import pytest
import torch
from helpers import toy_images, write_photos
from hypothesis import settings

import semifed

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

TINY = {
    "model": "compact",
    "width": 8,
    "labels": 60,
    "clients": 3,
    "rounds": 3,
    "local_steps": 2,
    "workers": 1,
    "threads": 1,
    "device": "cpu",
    "precision": "float32",
    "report": False,
}


@pytest.fixture(autouse=True, scope="session")
def private_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEMIFED_CACHE"] = folder
        yield


@pytest.fixture
def train(tmp_path):
    """A very short run on toy images. A setting of None removes a default."""
    numbers = itertools.count()

    def run(**changes):
        out = tmp_path / f"run-{next(numbers)}"
        chosen = {"data": toy_images(), "out": out, **TINY, **changes}
        return semifed.run(quiet=True, **{k: v for k, v in chosen.items() if v is not None})

    return run


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Settings for a tiny timm network whose "pretrained" weights are a local file."""
    import timm
    from safetensors.torch import save_file

    path = tmp_path_factory.mktemp("weights") / "backbone.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return {"model": "timm:test_resnet", "weights": path, "image_size": 32, "width": None}


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")
