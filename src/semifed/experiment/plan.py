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
from semifed.data.simulate import Layout, make_sites, named_sites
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
from semifed.recipes.defaults import with_defaults
from semifed.recipes.request import Request
from semifed.recipes.resolve import resolve
from semifed.recipes.situation import Situation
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
    if request.partition.names_sites and catalogue.sites is not None:
        config = _with_named_sites(config, len(named_sites(catalogue)[1]))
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
    settled = model_settings(spec) | {"calibrate": dataset.calibrate}
    config = config.updated(settled | _hardware(config, devices))
    asked = config.dotted().keys() - set(config.defaulted)
    config = with_defaults(config, situation)
    config = config.updated(_processes(config, devices, len(clients)))
    config, recipe = resolve(config, request.method, len(sites))
    everything = Config(**config.spelt_out()).dotted()
    config = config.updated(
        {"defaulted": [key for key in everything if key not in {*asked, "defaulted"}]}
    )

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
    kept = sum((site.labels != UNLABELLED).sum() for site in sites)
    if kept < dataset.labels and config.labels != "all":
        raise SemifedError(
            f"The sites that --labels-at {config.labels_at} picks hold only {kept:,} labels. "
            "Ask for fewer --labels, or for more sites."
        )
    return sites


def _with_named_sites(config: Config, sites: int) -> Config:
    if config.given().get("clients", sites) != sites and not config.preset:
        raise SemifedError(
            f"The data names {sites} sites, so --clients {config.clients} cannot apply. "
            "Leave it out."
        )
    return config.updated({"clients": sites})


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


def _hardware(config: Config, devices: list[torch.device]) -> dict[str, Any]:
    precision = native_precision(devices[0]) if config.precision == "auto" else config.precision
    return {
        "device": config.device if ":" in config.device else devices[0].type,
        "precision": precision,
    }


def _processes(config: Config, devices: list[torch.device], clients: int) -> dict[str, int]:
    at_once = min(clients, config.clients_per_round or clients)
    if devices[0].type == "cpu":
        threads = config.threads or min(LARGEST_THREAD_COUNT, max(1, cores() // at_once))
        workers = config.workers or max(1, cores() // threads)
    else:
        threads, workers = config.threads or 1, config.workers or len(devices)
    return {"threads": threads, "workers": min(at_once, workers)}
