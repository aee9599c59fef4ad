"""What the peers share: the data set, network and training function of a PyTorch tutorial."""

import copy
import itertools
from functools import cache

import numpy as np
import torch
import works
from PIL import Image
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import models, transforms


@cache
def arrays(job):
    return {
        **np.load(job.path("cifar10.npz")),
        **load_file(job.path("split.safetensors")),
        **load_file(job.path("start.safetensors")),
    }


def backbone(name):
    if name == "moon-cnn":
        convolutions = [nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)]
        convolutions += [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
        dense = [nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()]
        return nn.Sequential(*convolutions, nn.Flatten(), *dense), 84
    if name == "compact":
        from semifed.models.compact import Compact

        network = Compact(3, 32, works.WIDTH)
        return network, network.features
    network = models.get_model(name)
    features = network.fc.in_features
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool = network.fc = nn.Identity()
    return network, features


class Net(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.backbone, size = backbone(job.work.model)
        wide = job.work.projection
        layers = [nn.Linear(size, size), nn.ReLU(), nn.Linear(size, wide)] if wide else []
        self.head = nn.ModuleDict(
            {"projection": nn.Sequential(*layers), "classifier": nn.Linear(wide or size, 10)}
        )
        self.load_state_dict({name: torch.tensor(arrays(job)[name]) for name in self.state_dict()})
        self.tuned, self.device = job.precision == "bfloat16", job.device
        self.layout = torch.channels_last if self.tuned else torch.contiguous_format
        self.to(job.device, memory_format=self.layout)

    def forward(self, images):
        images = images.to(self.device, memory_format=self.layout, non_blocking=True)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.tuned):
            z = self.head.projection(self.backbone(images))
            return self.head.classifier(z).float(), z.float()


def views(job):
    normal = [transforms.ToTensor(), transforms.Normalize(arrays(job)["mean"], arrays(job)["std"])]
    shift = [
        transforms.RandomCrop(32, 4, padding_mode="reflect"),
        transforms.RandomHorizontalFlip(),
    ]
    cutout = transforms.RandomErasing(1, scale=(0.01, 0.16), ratio=(1, 1))
    strong = [*shift, transforms.RandAugment(2), *normal, cutout]
    return map(transforms.Compose, (normal, shift + normal, strong))


class Images(Dataset):
    def __init__(self, images, labels, rows, *views):
        self.images, self.labels, self.rows, self.views = images, labels, rows, views

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        image = Image.fromarray(self.images[row])
        return *(view(image) for view in self.views), self.labels[row]


def size_of(job, client):
    return sum(len(arrays(job)[f"{pool}-{client}"]) for pool in ("labelled", "unlabelled"))


@cache
def loaders(job, client, workers=0):
    data, work = arrays(job), job.work
    _, weak, strong = views(job)

    def loader(pool, *views):
        rows = data[f"{pool}-{client}"]
        if not len(rows):
            return itertools.repeat(None)
        batch = min(works.BATCH, len(rows))
        draws = work.steps * batch if work.steps else work.epochs * len(rows)
        return DataLoader(
            Images(data["x_train"], data["y_train"], rows, *views),
            batch,
            sampler=RandomSampler(rows, num_samples=draws),
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=job.device == "cuda",
        )

    return loader("labelled", weak), loader("unlabelled", weak, strong)


def consistency_loss(net, images, labels, weak, strong):
    with torch.no_grad():
        target = net(weak)[0].softmax(1)
    logits, _ = net(torch.cat([images, strong]))
    known, unknown = logits.split([len(images), len(strong)])
    divergence = functional.kl_div(unknown.log_softmax(1), target, reduction="batchmean")
    return functional.cross_entropy(known, labels) + divergence


def supervised_loss(net, images, labels, frozen):
    images = images.to(net.device, non_blocking=True)
    logits, z = net(images)
    loss = functional.cross_entropy(logits, labels)
    if frozen:
        with torch.no_grad():
            others = [model(images)[1] for model in frozen]
        similarities = torch.stack([functional.cosine_similarity(z, other) for other in others], 1)
        loss += works.MU * functional.cross_entropy(similarities / works.TAU, labels * 0)
    return loss


def train(net, job, client, previous=None, workers=0):
    """One turn. With the client's `previous` weights, it adds MOON's term."""
    frozen = [copy.deepcopy(net).eval() for _ in range(2)] if previous else []
    if previous:
        frozen[1].load_state_dict(previous)
    optimiser = torch.optim.SGD(
        net.parameters(),
        works.LR,
        works.MOMENTUM,
        weight_decay=works.WEIGHT_DECAY,
        fused=net.tuned or None,
    )
    net.train()
    for (images, labels), unlabelled in zip(*loaders(job, client, workers), strict=False):
        labels = labels.to(net.device, non_blocking=True)
        optimiser.zero_grad()
        if unlabelled:
            consistency_loss(net, images, labels, *unlabelled[:2]).backward()
        else:
            supervised_loss(net, images, labels, frozen).backward()
        optimiser.step()


@torch.no_grad()
def accuracy(net, job):
    images, labels = arrays(job)["x_test"], arrays(job)["y_test"]
    test = DataLoader(Images(images, labels, range(len(labels)), next(views(job))), 128)
    net.eval()
    return sum((net(x)[0].argmax(1).cpu() == y).sum().item() for x, y in test) / len(labels)
