"""ProxyFL's tuning of the classifier at the server (CVPR 2026), as a part of your own.

semifed run --data digits --labels 50 --method sage+proxyfl:ProxyFL
"""

import torch
from torch.nn import functional

import semifed

CLASSIFIER = "head.classifier.weight"


class ProxyFL(semifed.Part):
    """Each client's classifier row for a class is a sample of it; the global rows learn these."""

    steps: int = 100
    lr: float = 0.005
    margin: float = 1.0

    def absorb(self, server, update):
        server.scratch.setdefault("rows", []).append(server.named(update.weights)[CLASSIFIER])

    def refine(self, server, model):
        rows, samples = server.named(model)[CLASSIFIER], torch.cat(server.scratch["rows"])
        labels = torch.arange(len(samples)) % len(rows)
        handicap = self.margin * functional.one_hot(labels)
        for _ in range(self.steps):
            proxies = rows.clone().requires_grad_()
            loss = functional.cross_entropy(-torch.cdist(samples, proxies) - handicap, labels)
            rows -= self.lr * torch.autograd.grad(loss, proxies)[0]
