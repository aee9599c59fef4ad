"""A plain PyTorch loop: one client after another, on every core. `workers` load its batches."""

import copy
import os
import random
import sys
import time

import torch
import tutorial
from works import Job

job = Job.loads(sys.argv[1])
work, net = job.work, tutorial.Net(job)
torch.backends.cudnn.benchmark = True
torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) - job.workers))
random.seed(0)
previous, round_ends = {}, []
for _ in range(work.rounds):
    start, mean = copy.deepcopy(net.state_dict()), {}
    clients = random.sample(range(work.clients), work.sampled or work.clients)
    images = sum(tutorial.size_of(job, client) for client in clients)
    for client in clients:
        net.load_state_dict(start)
        tutorial.train(net, job, client, previous.get(client), job.workers)
        if work.method == "moon":
            previous[client] = copy.deepcopy(net.state_dict())
        for name, tensor in net.state_dict().items():
            mean[name] = mean.get(name, 0) + tensor * (tutorial.size_of(job, client) / images)
    net.load_state_dict(mean)
    if job.device == "cuda":
        torch.cuda.synchronize()
    round_ends.append(time.monotonic())
job.report(round_ends, tutorial.accuracy(net, job))
