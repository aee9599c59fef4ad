"""Flower's simulation runtime, with its message API and FedAvg strategy, on `workers` actors."""

import os
import sys
import time

import tutorial
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from works import Job

job = Job.loads(sys.argv[1])
work, client_app, server_app = job.work, ClientApp(), ServerApp()


@client_app.train()
def train(message, context):
    client, net = context.node_config["partition-id"], tutorial.Net(job)
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    previous = context.state.get("previous")
    tutorial.train(net, job, client, previous and previous.to_torch_state_dict())
    arrays = ArrayRecord(net.state_dict())
    if work.method == "moon":
        context.state["previous"] = arrays
    metrics = MetricRecord({"num-examples": tutorial.size_of(job, client)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@server_app.main()
def serve(grid, context):
    net, round_ends = tutorial.Net(job), []
    sampled = work.sampled or work.clients
    strategy = FedAvg(
        fraction_train=sampled / work.clients,
        fraction_evaluate=0,
        min_train_nodes=sampled,
        min_available_nodes=work.clients,
    )
    result = strategy.start(
        grid,
        ArrayRecord(net.state_dict()),
        work.rounds,
        evaluate_fn=lambda number, arrays: round_ends.append(time.monotonic()),
    )
    net.load_state_dict(result.arrays.to_torch_state_dict())
    job.report(round_ends[1:], tutorial.accuracy(net, job))


cores = len(os.sched_getaffinity(0))
backend = {
    "client_resources": {"num_cpus": cores // job.workers, "num_gpus": 0.0},
    "init_args": {"num_cpus": cores, "include_dashboard": False},
}
run_simulation(server_app, client_app, work.clients, backend_config=backend)
