"""Everything that is settled before round 1."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from semifed.core.errors import SemifedError, some
from semifed.core.hardware import cores, find_devices, native_precision
from semifed.core.progress import Reporter
from semifed.core.seeds import derive
from semifed.data.catalogue import Catalogue, Split
from semifed.data.findings import refuse_untrainable
from semifed.data.images import Shape
from semifed.data.partition import Partition
from semifed.data.simulate import Layout, make_sites
from semifed.data.site import UNLABELLED, Site
from semifed.data.views import StoredData
from semifed.experiment.dataset import Dataset, load_dataset
from semifed.experiment.first_model import first_model
from semifed.experiment.model_choice import choose_model, model_settings
from semifed.federation.recipe import Recipe
from semifed.inference.features import cached_features
from semifed.models.classifier import Classifier
from semifed.models.spec import ModelSpec
from semifed.recipes.config import Config
from semifed.recipes.defaults import Situation, with_defaults
from semifed.recipes.request import Request
from semifed.recipes.resolve import resolve
from semifed.recipes.styles import style_of
from semifed.runs.saved_model import SavedModel

LARGEST_THREAD_COUNT = 16


@dataclass(frozen=True)
class Plan:
    config: Config
    """With every setting resolved."""
    recipe: Recipe
    spec: ModelSpec
    model: Classifier
    dataset: Dataset
    stored: StoredData
    sites: list[Site]
    federations: list[list[str]]
    """The clients of each server: one list, or one for each client that trains alone."""
    solo: bool
    devices: list[torch.device]

    @property
    def trained_part(self) -> Classifier:
        return self.spec.trained_part(self.model)


def make_plan(
    request: Request, catalogue: Catalogue, network: nn.Module | None, reporter: Reporter
) -> Plan:
    config, solo = request.config, request.method.arrangement == "solo"
    devices = find_devices(config.device)
    refuse_untrainable(catalogue)
    earlier = SavedModel.find(config.init) if config.init else None
    parts = request.active_parts()
    spec = choose_model(config, catalogue, parts, earlier, devices[0], reporter)
    torch.default_generator.manual_seed(derive(config.seed, "first weights"))
    model = first_model(spec, config, network, earlier)
    # Copied, because holding images out changes the splits, and the baselines need them afresh.
    catalogue = replace(catalogue, splits=catalogue.splits.copy(), skipped=list(catalogue.skipped))
    seen = earlier.membership if earlier else None
    dataset = load_dataset(
        catalogue, Shape(spec.side, spec.channels, spec.crop), config, seen, reporter
    )
    sites = _make_sites(request, dataset)
    pools = {
        s.name: (int((s.labels != UNLABELLED).sum()), int((s.labels == UNLABELLED).sum()))
        for s in sites
    }
    clients = _clients_that_train(request, pools, reporter)

    scored = len(catalogue.rows(Split[config.score_on.upper()], labelled=True))
    situation = Situation(
        spec,
        style_of(spec, pretrained=config.pretrained),
        parts,
        [pools[name] for name in clients],
        scored * (len(clients) if solo else 1),
        catalogue.mirror,
    )
    chosen = model_settings(spec) | _hardware(config, devices, len(clients))
    chosen |= {"calibrate": dataset.calibrate}
    if request.partition.names_sites:
        chosen["clients"] = len(sites) - (config.labels_at == "server")
    config = with_defaults(config.updated(chosen), situation)
    config, recipe = resolve(config, request.method, len(sites))

    stored = _store(config, model, dataset, devices[0], reporter)
    federations = [[name] for name in clients] if solo else [clients]
    return Plan(config, recipe, spec, model, dataset, stored, sites, federations, solo, devices)


def _store(
    config: Config, model: Classifier, dataset: Dataset, device: torch.device, reporter: Reporter
) -> StoredData:
    if not config.frozen:
        return StoredData(dataset.decoded.path, config.augment)
    pixel_changes = config.augment.model_copy(update={"feature_dropout": 0, "strong_labelled": 0})
    views = [None, *((pixel_changes, view) for view in range(config.feature_views or 0))]
    origin = dataset.catalogue.source.origin
    plain, *strong = (
        cached_features(model, dataset.decoded, origin, device, reporter, v).path for v in views
    )
    return StoredData(plain, config.augment, strong)


def _make_sites(request: Request, dataset: Dataset) -> list[Site]:
    config = request.config
    layout = Layout(
        request.partition,
        config.clients,
        dataset.labels,
        config.labels_at,
        config.balanced_labels,
        config.dirichlet_rule,
        config.seed,
    )
    if request.method.arrangement == "central":
        layout = replace(layout, partition=Partition.parse("iid"), clients=1, labels_at="clients")
    sites = make_sites(dataset.catalogue, layout)
    named = len(sites) - (config.labels_at == "server")
    if (
        layout.partition.names_sites
        and config.given().get("clients", named) != named
        and not config.preset
    ):
        raise SemifedError(
            f"The data names {named} sites, so --clients {config.clients} cannot apply. "
            "Leave it out."
        )
    return sites


def _clients_that_train(
    request: Request, pools: dict[str, tuple[int, int]], reporter: Reporter
) -> list[str]:
    parts = request.active_parts()
    semi_supervised = any(part.uses_unlabelled for part in parts)
    if semi_supervised and not any(unlabelled for _, unlabelled in pools.values()):
        reporter.note(
            "Every training image has a label, so there are no unlabelled images to learn from."
        )
    needs_labels = not semi_supervised or request.method.arrangement == "solo"
    clients = [
        name for name, (known, rest) in pools.items() if known or (rest and not needs_labels)
    ]
    taking_part = set(clients)
    if idle := [name for name in pools if name not in taking_part]:
        lack = "labelled images" if needs_labels else "training images"
        reporter.note(
            f"{len(idle):,} of {len(pools):,} clients have no {lack} and sit out: {some(idle)}."
        )
    return clients


def _hardware(config: Config, devices: list[torch.device], clients: int) -> dict[str, Any]:
    on_cpu = devices[0].type == "cpu"
    at_once = min(clients, config.clients_per_round or clients)
    threads = config.threads or min(
        LARGEST_THREAD_COUNT, max(1, cores() // at_once if on_cpu else 1)
    )
    return {
        "device": str(devices[0])
        if len(devices) == 1 and ":" in config.device
        else devices[0].type,
        "precision": native_precision(devices[0])
        if config.precision == "auto"
        else config.precision,
        "threads": threads,
        "workers": min(
            at_once, config.workers or (max(1, cores() // threads) if on_cpu else len(devices))
        ),
    }
