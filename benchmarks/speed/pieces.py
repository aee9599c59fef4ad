"""The vote, the augmentation, and each method's share of this CPU's convolution rate.

python benchmarks/speed/pieces.py [vote] [augmentation] [shares] [--cifar10 PATH]
"""

import argparse
import itertools
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import torch
from ours import ROUND_ENDS, Clock, cifar_arrays
from PIL import Image
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms

import semifed
from semifed.core.hardware import keep_freed_memory, native_precision
from semifed.data.augment import Augmentation
from semifed.methods.vote import Vote

PRECISIONS = list(dict.fromkeys([native_precision(torch.device("cpu")), "float32"]))
SCRATCH, NUMBERS = tempfile.TemporaryDirectory(), itertools.count()
VOTERS, VOTE_SECONDS = [], []


def run(arrays, images, **settings):
    train = arrays["x_train"][:images], arrays["y_train"][:images]
    data = semifed.Data(train, (arrays["x_test"][:16], arrays["y_test"][:16]))
    out = Path(SCRATCH.name, str(next(NUMBERS)))
    return semifed.run(data=data, out=out, device="cpu", report=False, quiet=True, **settings)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class KeepModels(semifed.Part):
    def absorb(self, server, update):
        if server.number == server.rounds:
            VOTERS.append(update.weights)

    def exchange(self, server):
        if server.number == server.rounds:
            VOTERS.insert(0, server.model)
        return iter(())


class TimedVote(Vote):
    """Among the kept models. With no early stop, every image is shown to all of them."""

    stops_early: bool = True

    def exchange(self, server):
        server.model, *server.scratch["voters"] = VOTERS
        began = time.perf_counter()
        for model, message in super().exchange(server):
            if message.values["to_come"] and not self.stops_early:
                message.values["to_come"] = len(VOTERS)
            yield model, message
        VOTE_SECONDS.append(time.perf_counter() - began)


def vote(arrays):
    paper = {"preset": "semifed-cifar10", "method": "fedavg", "model": "compact", "width": 64}
    paper |= {"client": {"lr": 0.01, "batch_size": 32}}
    # Weak models would agree on nothing, which would flatter the early stop.
    strong = {"method": "fedavg", "model": "compact", "width": 64, "labels": 4000, "rounds": 60}
    paper["init"] = run(arrays, 10_000, **strong, client={"label_smoothing": 0}).folder
    run(arrays, 10_000, **paper, rounds=1, local_steps=8, parts=[KeepModels()])

    def held(threshold, stops_early):
        part = TimedVote(rounds=(1,), thresholds=(threshold,), stops_early=stops_early)
        result = run(arrays, 10_000, **paper, rounds=1, local_steps=1, parts=[part])
        states = map(load_file, sorted(result.folder.glob("checkpoint/clients/*/*")))
        labels = [(s["vote/accepted"].tolist(), s["vote/labels"].tolist()) for s in states]
        return VOTE_SECONDS[-1], labels, result.history[0]["accepted"]

    for threshold in (0.99, 0.9, 0.7):
        (ours, labels, accepted), (whole, same, _) = held(threshold, True), held(threshold, False)
        print(
            f"vote at {threshold}: {ours:.1f} s against {whole:.1f} s, {whole / ours:.1f}x; "
            f"{accepted} of 6,000 accepted; the same labels: {labels == same}"
        )


def augmentation(arrays):
    """From stored pixels to the strong view, on one core."""
    torch.set_num_threads(1)
    pixels, generator = arrays["x_train"][:4096], torch.Generator()
    one_by_one = transforms.Compose(
        [
            Image.fromarray,
            transforms.RandomCrop(32, 4, padding_mode="reflect"),
            transforms.RandomHorizontalFlip(),
            transforms.RandAugment(2),
            transforms.PILToTensor(),
            transforms.RandomErasing(1, scale=(0.01, 0.16), ratio=(1, 1)),
        ]
    )
    for size in (1024, 256, 64):
        chunks, strong = torch.from_numpy(pixels).split(size), Augmentation(shift=4).strong
        pairs = [
            (
                seconds(lambda: [strong(chunk, generator) for chunk in chunks]),  # noqa: B023
                seconds(lambda: list(map(one_by_one, pixels))),
            )
            for _ in range(3)
        ]
        ours, theirs = (median(own) / len(pixels) * 1e6 for own in zip(*pairs, strict=True))
        print(
            f"{size} at a time: {ours:.0f} us an image against {theirs:.0f}, {theirs / ours:.1f}x"
        )


def convolution_rate(precision):
    """FLOP/s of a 3x3 convolution of 128 channels, on one core."""
    torch.set_num_threads(1)
    maps, filters = (
        torch.randn(shape).to(getattr(torch, precision), memory_format=torch.channels_last)
        for shape in ((64, 128, 16, 16), (128, 128, 3, 3))
    )
    took = median(seconds(lambda: torch.conv2d(maps, filters, padding=1)) for _ in range(25))
    return 2 * maps.numel() * filters[0].numel() / took


def shares(arrays):
    """Whole rounds: augmentation, optimisers, state on disk and averaging are in the time."""
    methods = "fedavg", "auto", "uda", "fixmatch", "sage", "vat", "moon", "fedprox", "scaffold"
    cases = [("compact", method, PRECISIONS[0]) for method in methods]
    cases += [(model, "fedavg", p) for model in ("resnet18", "resnet50") for p in PRECISIONS]
    for model, method, precision in dict.fromkeys([*cases, ("compact", "fedavg", "float32")]):
        settings = {"model": model, "method": method, "precision": precision, "labels": 256}
        settings |= {"clients": 1, "threads": 1, "local_steps": 8 if model == "compact" else 2}
        settings |= {"client": {"batch_size": 64, "unlabelled_batch_size": 64}, "eval_every": 9}
        settings |= {"teacher": {"start": 0}} if method == "auto" else {}
        counter, counts = FlopCounterMode(display=False), []

        class Count(semifed.Part):
            def refine(self, server, model):
                counts.append(counter.get_total_flops())  # noqa: B023

        for mode, part, rounds in ((counter, Count(), 2), (nullcontext(), Clock(), 3)):
            peak = convolution_rate(precision)
            with mode:
                run(arrays, 1024, **settings, rounds=rounds, parts=[part])
        peak = (peak + convolution_rate(precision)) / 2
        rate = (counts[1] - counts[0]) * 2 / (ROUND_ENDS[-1] - ROUND_ENDS[-3])
        title = f"{model} {method} {precision}"
        print(f"{title:28}{rate / 1e9:5.0f} of {peak / 1e9:.0f} GFLOP/s, {rate / peak:.0%}")


def main():
    pieces = {piece.__name__: piece for piece in (augmentation, vote, shares)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pieces", nargs="*", default=list(pieces))
    parser.add_argument("--cifar10", default="cifar10")
    options = parser.parse_args()
    keep_freed_memory()
    arrays = cifar_arrays(options.cifar10)
    with SCRATCH:
        for name in options.pieces:
            pieces[name](arrays)


main()
