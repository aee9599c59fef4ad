"""A simulated federation: one data set dealt among clients, and the processes that play them."""

import copy
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from semifed.core.hardware import cores, find_devices, native_precision, threads_for
from semifed.core.progress import Reporter
from semifed.data.catalogue import Catalogue, Split
from semifed.data.decoding import typical_shape
from semifed.data.findings import refuse_untrainable
from semifed.data.views import StoredData
from semifed.experiment.dataset import (
    Dataset,
    decode_and_hold_out,
    refuse_unscorable,
)
from semifed.experiment.dealing import deal, label_budget, with_named_sites
from semifed.experiment.first_model import first_model
from semifed.experiment.model_choice import choose_model
from semifed.experiment.plan import Plan, clients_that_train, settle
from semifed.experiment.storing import store
from semifed.federation.transport import Transport
from semifed.inference.loaded import shape_of
from semifed.recipes.config import Config
from semifed.recipes.request import Request
from semifed.runs.folder import RunFolder
from semifed.runs.saved_model import SavedModel
from semifed.transports.local import LocalTransport, Simulation
from semifed.transports.pool import PoolTransport


@dataclass(frozen=True)
class SimulatedPlan(Plan):
    dataset: Dataset
    stored: StoredData
    devices: list[torch.device]


def make_plan(
    request: Request, catalogue: Catalogue, network: nn.Module | None, reporter: Reporter
) -> SimulatedPlan:
    config = request.config
    devices = find_devices(config.device)
    refuse_untrainable(catalogue)
    earlier = SavedModel.find(config.init) if config.init else None
    spec = choose_model(
        config,
        catalogue.classes,
        lambda: typical_shape(catalogue),
        request.active_parts(),
        earlier,
        devices[0],
        reporter,
    )
    model = first_model(spec, config, network, earlier)
    seen = earlier.membership if earlier else None
    dataset = decode_and_hold_out(catalogue, shape_of(spec), config, seen, reporter)
    refuse_untrainable(dataset.catalogue)
    refuse_unscorable(dataset, config, seen)
    labels, calibrate = label_budget(dataset.catalogue, config)
    sites = deal(request, dataset, labels)
    if request.partition.names_sites and catalogue.sites is not None:
        config = with_named_sites(config, dataset.catalogue)
    pools = {site.name: site.pool_sizes for site in sites}
    config, recipe = settle(
        request,
        config.updated({"calibrate": calibrate} | _hardware(config, devices)),
        spec,
        pools,
        len(dataset.catalogue.rows(Split[config.score_on.upper()], labelled=True)),
        reporter,
        mirror=catalogue.mirror,
        simulated=True,
    )
    clients = clients_that_train(request, pools, Reporter(quiet=True))
    chosen = [key for key in ("workers", "threads") if getattr(config, key) is None]
    config = config.updated(
        _processes(config, devices, len(clients)) | {"defaulted": [*config.defaulted, *chosen]}
    )
    return SimulatedPlan(
        config,
        recipe,
        spec,
        model,
        solo=clients if request.method.arrangement == "solo" else [],
        names_sites=request.partition.names_sites and len(sites) > 1,
        dataset=dataset,
        stored=store(config, model, dataset, devices[0], reporter),
        sites=sites,
        devices=devices,
    )


@contextmanager
def simulated_clients(plan: SimulatedPlan, folder: RunFolder) -> Iterator[Transport]:
    config = plan.config
    simulation = Simulation(
        plan.recipe,
        copy.deepcopy(plan.trained_part),
        plan.stored,
        plan.sites,
        folder.client_states.absolute(),
        config.threads or 1,
        config.deterministic,
    )
    if config.workers == 1:
        yield LocalTransport(simulation.responder(plan.devices[0]))
    else:
        with closing(PoolTransport(simulation, plan.devices, config.workers or 1)) as pool:
            yield pool


def _hardware(config: Config, devices: list[torch.device]) -> dict[str, Any]:
    precision = native_precision(devices[0]) if config.precision == "auto" else config.precision
    return {
        "device": config.device if ":" in config.device else devices[0].type,
        "precision": precision,
    }


def _processes(config: Config, devices: list[torch.device], clients: int) -> dict[str, Any]:
    at_once = min(clients, config.clients_per_round or clients)
    threads = config.threads or threads_for(devices[0], at_once)
    workers = max(1, cores() // threads) if devices[0].type == "cpu" else len(devices)
    return {"threads": threads, "workers": min(at_once, config.workers or workers)}
