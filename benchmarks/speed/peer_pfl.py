"""Apple's pfl, with its own training step for each user. `torchrun` starts its `workers`."""

import asyncio
import copy
import sys
import time

import numpy as np
import torch
import tutorial
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.internal.ops.pytorch_ops import distributed
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from works import Job

asyncio.set_event_loop(asyncio.new_event_loop())  # pfl expects Python to have made one.
job = Job.loads(sys.argv[1])
work, net, previous, round_ends = job.work, tutorial.Net(job), {}, []
# pfl asks for both. The training function has its own loss, and nothing is scored on the way.
net.loss, net.metrics = None, lambda *batch, **options: {}


class Algorithm(FederatedAveraging):
    def train_one_user(self, initial_model_state, model, user_dataset, central_context):
        client = user_dataset.user_id
        tutorial.train(net, job, client, previous.get(client))
        if work.method == "moon":
            previous[client] = copy.deepcopy(net.state_dict())
        return model.get_model_difference(initial_model_state), Metrics()


class Clock(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        round_ends.append(time.monotonic())
        return False, Metrics()


np.random.seed(0)
clients = list(range(work.clients))
users = FederatedDataset(
    lambda client: Dataset([np.zeros(tutorial.size_of(job, client))], user_id=client),
    get_user_sampler("minimize_reuse", clients),
    user_id_to_weight={client: tutorial.size_of(job, client) for client in clients},
)
Algorithm().run(
    algorithm_params=NNAlgorithmParams(
        central_num_iterations=work.rounds,
        evaluation_frequency=work.rounds,
        train_cohort_size=work.sampled or work.clients,
        val_cohort_size=0,
    ),
    backend=SimulatedBackend(users, None, postprocessors=[WeightByDatapoints()]),
    model=PyTorchModel(net, torch.optim.SGD, torch.optim.SGD(net.parameters(), lr=1)),
    model_train_params=NNTrainHyperParams(
        local_learning_rate=0, local_num_epochs=1, local_batch_size=None
    ),
    model_eval_params=NNEvalHyperParams(local_batch_size=None),
    callbacks=[Clock()],
)
if distributed.global_rank == 0:
    job.report(round_ends, tutorial.accuracy(net, job))
