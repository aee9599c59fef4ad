"""Carrying out a request in its folder: plan it, train it, and add its baselines."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from semifed.core.errors import DivergedError, SemifedError, counted, in_words
from semifed.core.hardware import torch_settings
from semifed.core.part import Part
from semifed.core.progress import Reporter
from semifed.data.catalogue import Catalogue
from semifed.experiment.baselines import baseline_request
from semifed.experiment.result import Result
from semifed.experiment.simulation import SimulatedPlan, make_plan, simulated_clients
from semifed.experiment.training import Training
from semifed.federation.roster import call_roll
from semifed.recipes.request import Request
from semifed.report.reporting import write_report
from semifed.runs.folder import RunFolder, write_json
from semifed.runs.study import is_study


@dataclass(frozen=True)
class Inputs:
    """What a run shares with its baselines."""

    catalogue: Catalogue
    network: nn.Module | None
    parts: Sequence[Part]
    reporter: Reporter


def carry_out(
    folder: RunFolder, request: Request, inputs: Inputs, *, resuming: bool, baseline: str = ""
) -> Result:
    # A baseline's notes would only repeat the run's.
    notes = Reporter(quiet=True) if baseline else inputs.reporter
    with torch_settings(torch.get_num_threads()):
        plan = make_plan(request, inputs.catalogue, inputs.network, notes)
    with folder.locked(), resume_advice(folder, notes):
        folder.begin(plan.config, plan.dataset.digest, plan.backbone_digest, resuming=resuming)
        plan.dataset.membership.write(folder.membership)
        notes.say(_headline(plan, folder))
        summary = _train(plan, folder, baseline.capitalize() or "Round", inputs.reporter)
        for name in plan.config.baselines:
            accuracy = _baseline(name, folder.baseline(name), plan, inputs).accuracy
            gain = summary["accuracy"] - accuracy
            summary.setdefault("baselines", {})[name] = {"accuracy": accuracy, "gain": gain}
        write_json(folder.summary, summary | {"notes": notes.notes})
        if plan.config.report:
            write_report(folder.path)
    return Result(folder, inputs.network)


def already_finished(
    folder: RunFolder, reporter: Reporter, network: nn.Module | None = None
) -> Result:
    """It may have been stopped while it wrote its report."""
    reporter.say("This run has already finished.")
    if folder.breakdown.exists() and not folder.report.exists() and folder.settings().report:
        write_report(folder.path)
    return Result(folder, network)


@contextmanager
def resume_advice(folder: RunFolder, reporter: Reporter) -> Iterator[None]:
    advice = f"To go on: semifed resume {shlex.quote(str(folder.path))}"
    try:
        yield
    except KeyboardInterrupt:
        reporter.say(f"Stopped. {advice}")
        raise
    except OSError as error:
        if not (folder.manifest.exists() or is_study(folder.path)):
            raise
        raise SemifedError(f"{in_words(error)}. Put that right. {advice}") from None


@contextmanager
def divergence_advice(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        raise DivergedError(
            f"{error} The last good checkpoint is intact in '{folder.path}'. Start a new run "
            "with a lower client.lr, or with client.max_gradient_norm set."
        ) from None


def _train(
    plan: SimulatedPlan, folder: RunFolder, title: str, reporter: Reporter
) -> dict[str, Any]:
    with (
        torch_settings(plan.config.threads or 1, plan.config.deterministic),
        simulated_clients(plan, folder) as clients,
        divergence_advice(folder),
    ):
        members = call_roll(clients, (site.name for site in plan.sites))
        return Training(plan, folder, clients, lambda: members).run(title, reporter)


def _baseline(name: str, folder: RunFolder, plan: SimulatedPlan, inputs: Inputs) -> Result:
    if folder.summary.exists():
        return Result(folder)
    request = baseline_request(name, plan.config, inputs.parts)
    return carry_out(folder, request, inputs, resuming=folder.manifest.exists(), baseline=name)


def _headline(plan: SimulatedPlan, folder: RunFolder) -> str:
    config = plan.config
    images = sum(len(site.rows) for site in plan.sites)
    labels = sum(site.pool_sizes[0] for site in plan.sites)
    return (
        f"{config.method} with {config.model}: {counted(len(plan.shown_sites), 'client')}, "
        f"{images:,} images, {labels:,} labels, {len(plan.spec.classes):,} classes.\n"
        f"{counted(plan.recipe.rounds, 'round')} on {config.device} in {config.precision}, "
        f"{counted(config.workers or 1, 'worker')}. Writing to {folder.path}"
    )
