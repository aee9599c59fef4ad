"""semifed's run of a work, and the same split and first weights written out for the peers."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import works
from works import Job

import semifed

ROUND_ENDS = []


class Clock(semifed.Part):
    def refine(self, server, model):
        ROUND_ENDS.append(time.monotonic())


def settings(job):
    work = job.work
    return {
        "preset": "moon-cifar10",
        "data": str(job.path("cifar10.npz")),
        "method": work.method,
        "model": work.model,
        "projection": work.projection,
        "labels": works.LABELS if work.is_semi_supervised else "all",
        "clients": work.clients,
        "clients_per_round": work.sampled,
        "partition": work.partition,
        "rounds": work.rounds,
        "eval_every": work.rounds,
        "device": job.device,
        "graphs": True,
        "precision": job.precision,
        "augment.operations": 2,
        "augment.magnitude": 1,
        "augment.cutout": 0.5,
        **({"width": works.WIDTH} if work.model == "compact" else {}),
        **({"local_steps": work.steps} if work.steps else {"local_epochs": work.epochs}),
    }


def cifar_arrays(cifar10):
    from semifed.core.progress import Reporter
    from semifed.data.catalogue import Split
    from semifed.data.decoding import decode_catalogue
    from semifed.data.images import Shape
    from semifed.data.readers import read_data

    whole, arrays = read_data(cifar10, semifed.Config()), {}
    images = decode_catalogue(whole, Shape(32, 3), Reporter(quiet=True)).open()
    for name, rows in (("train", whole.rows(Split.TRAIN)), ("test", whole.rows(Split.TEST))):
        arrays |= {f"x_{name}": images[rows], f"y_{name}": whole.labels[rows]}
    return arrays


def hand_over(job, cifar10):
    """Writes the images, and then the split and the first weights that a run makes of them."""
    from safetensors.numpy import save_file

    from semifed.core.progress import Reporter
    from semifed.data.readers import read_data
    from semifed.experiment.simulation import make_plan
    from semifed.recipes.request import Request

    quiet, arrays = Reporter(quiet=True), cifar_arrays(cifar10)
    arrays |= {name: arrays[name][: job.work.test_images] for name in ("x_test", "y_test")}
    np.savez(job.path("cifar10.npz"), **arrays)

    request = Request.of(semifed.Config().updated(settings(job) | {"device": "cpu"}), ())
    plan = make_plan(request, read_data(request.config.data, request.config), None, quiet)
    holders = [site for site in plan.sites if len(site.rows)]
    pools = {}
    for index, site in enumerate(holders):
        assert (arrays["y_train"][site.rows] == site.truth).all()
        pools[f"labelled-{index}"] = site.rows[site.labels >= 0]
        pools[f"unlabelled-{index}"] = site.rows[site.labels < 0]
    save_file(pools, job.path("split.safetensors"))
    weights = {name: t.contiguous().numpy() for name, t in plan.model.state_dict().items()}
    pixels = {"mean": np.array(plan.spec.mean), "std": np.array(plan.spec.std)}
    save_file(weights | pixels, job.path("start.safetensors"))


if __name__ == "__main__":
    job = Job.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        config = semifed.Config().updated(settings(job))
        result = semifed.run(config, parts=[Clock()], out=Path(scratch, "run"), quiet=True)
    job.report(ROUND_ENDS, result.accuracy)
