"""MOON's CIFAR-10 settings in plain PyTorch, as a control: it shares no code with semifed."""

import torch
from torch import nn
from torch.nn import functional

CLIENTS, CLASSES, BATCH, SHIFT, SIDE = 10, 10, 64, 4, 32
MEAN, STD = torch.tensor([125.3, 123.0, 113.9]), torch.tensor([63.0, 62.1, 66.7])
EPOCHS_IN_ROUND = 10


def normalised(images):
    return ((torch.tensor(images) - MEAN) / STD).permute(0, 3, 1, 2)


def new_network():
    from tutorial import backbone

    body, size = backbone("moon-cnn")
    head = nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 256), nn.Linear(256, CLASSES)
    return nn.Sequential(body, *head).to(memory_format=torch.channels_last)


def train(network, data, own, epochs):
    images, labels = normalised(data["x_train"][own]), torch.tensor(data["y_train"][own])
    optimiser = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=1e-5)
    crops = functional.pad(images, [SHIFT] * 4, "reflect").unfold(2, SIDE, 1).unfold(3, SIDE, 1)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).unfold(0, BATCH, BATCH):
            top, left = torch.randint(2 * SHIFT + 1, (2, BATCH))
            batch = crops[rows, :, top, left]
            batch = batch.where(torch.rand(BATCH, 1, 1, 1) < 0.5, batch.flip(3))
            optimiser.zero_grad()
            functional.cross_entropy(network(batch), labels[rows]).backward()
            optimiser.step()


@torch.no_grad()
def accuracy(network, data):
    batches = normalised(data["x_test"]).split(BATCH)
    answers = torch.cat([network(batch).argmax(1) for batch in batches])
    return (answers == torch.tensor(data["y_test"])).double().mean().item()
