"""A real run at the coordinator: agree on it with the sites, train it, and hand out the model."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from semifed.core.errors import SemifedError, counted, some
from semifed.core.hardware import find_devices, threads_for, torch_settings
from semifed.core.message import Message
from semifed.core.progress import Reporter
from semifed.deployment import terms
from semifed.deployment.admission import Admission
from semifed.deployment.charter import Charter, Rules
from semifed.experiment.execution import divergence_advice, resume_advice
from semifed.experiment.first_model import first_model
from semifed.experiment.model_choice import choose_model
from semifed.experiment.plan import Plan, settle
from semifed.experiment.training import Training
from semifed.models.classifier import Classifier
from semifed.models.flat import FlatModel
from semifed.models.spec import ModelSpec
from semifed.models.storage import load_model
from semifed.recipes.config import Config
from semifed.recipes.request import Request
from semifed.recipes.resolve import resolve
from semifed.report.reporting import write_report
from semifed.runs.folder import RunFolder, read_json, write_json
from semifed.runs.saved_model import SavedModel
from semifed.transports.flare.kits import Federation
from semifed.transports.remote.hub import Hub, Task
from semifed.transports.remote.transport import RemoteTransport

SHOWN_TO_SITES = ("accuracy", "images", "interval", "scored_on", "rounds", "seconds", "bytes_sent")


@dataclass(frozen=True)
class Order:
    """What `serve` was asked for."""

    federation: Federation
    request: Request
    asked: dict[str, Any]
    rules: Rules
    classes: Sequence[str]


class Coordinator:
    def __init__(self, order: Order, folder: RunFolder, hub: Hub, reporter: Reporter) -> None:
        self._order, self._folder, self._hub, self._reporter = order, folder, hub, reporter
        self._admission = Admission(hub, order.rules, reporter)
        self._admission.greet(wants_classes=not order.classes)

    def conduct(self) -> None:
        folder = self._folder
        plan = self._restore() if folder.manifest.exists() else self._agree()
        with resume_advice(folder, self._reporter):
            self._brief(plan)
            if not folder.summary.exists():
                self._train(plan)
            self._deliver()
            if plan.config.report:
                write_report(folder.path)

    def _agree(self) -> Plan:
        order, admission, config = self._order, self._admission, self._order.request.config
        ready = admission.gather(
            lambda names: len(order.classes or admission.union_of_classes(names)) > 1
        )
        earlier = _earlier(config)
        spec = choose_model(
            config,
            order.classes or admission.union_of_classes(ready),
            lambda: admission.typical_shape(ready),
            order.request.active_parts(),
            earlier,
            find_devices(config.device)[0],
            self._reporter,
        )
        model, run = _first_model(spec, config, earlier), secrets.token_hex(8)
        self._prepare(run, spec, config)
        ready = admission.gather(admission.has_labels)
        totals = {name: admission.counted[name] for name in ready}
        scored = sum(own.held_out.get(config.score_on, 0) for own in totals.values())
        if not scored:
            raise SemifedError(
                f"No site could hold out a labelled image for {config.score_on}. Label more "
                f"images, or raise the share, as in --set {config.score_on}=30%."
            )
        has_validation = any(own.held_out.get("validation") for own in totals.values())
        config, recipe = settle(
            order.request,
            config.updated(
                {
                    "calibrate": has_validation and config.calibrate is not False,
                    "clients": len(ready),
                }
            ),
            spec,
            {name: (own.labelled, own.unlabelled) for name, own in totals.items()},
            scored,
            self._reporter,
            mirror=admission.may_mirror(ready),
            simulated=False,
        )
        self._folder.refuse_if_used()
        self._charter = Charter(
            run=run,
            federation=str(order.federation.folder.absolute()),
            federation_name=order.federation.name,
            asked=order.asked,
            rules=order.rules,
            listed_classes=tuple(order.classes),
            spec=spec,
            members=totals,
        )
        self._charter.write(self._folder)
        plan = Plan(config, recipe, spec, model, solo=[], names_sites=True, sites=[])
        self._folder.describe(config, run, plan.backbone_digest)
        return plan

    def _restore(self) -> Plan:
        folder, request = self._folder, self._order.request
        self._charter = Charter.read(folder).model_copy(update={"rules": self._order.rules})
        spec = self._charter.spec
        config, recipe = resolve(request.config, request.method, clients=None)
        model = (
            load_model(folder.model)[1]
            if folder.summary.exists()
            else _first_model(spec, config, _earlier(config))
        )
        plan = Plan(config, recipe, spec, model, solo=[], names_sites=True, sites=[])
        folder.refuse_other_backbone(config, plan.backbone_digest)
        self._prepare(self._charter.run, spec, config)
        if folder.checkpoint.exists():
            for name, totals in self._charter.members.items():
                self._admission.enrol(name, totals)
        return plan

    def _prepare(self, run: str, spec: ModelSpec, config: Config) -> None:
        shared = config.model_dump(include={"test", "validation", "seed"})
        self._admission.prepare(
            terms.DataTerms(run=run, spec=spec, continues=bool(config.init), **shared)
        )

    def _brief(self, plan: Plan) -> None:
        invited = self._hub.invited()
        members = {name: own for name, own in self._charter.members.items() if name in invited}
        asked = terms.TrainingTerms(
            **plan.config.model_dump(include=set(terms.TrainingTerms.model_fields)),
            quorum=self._order.rules.quorum,
            sites=max(1, len(members)),
            labelled_sites=sum(bool(own.labelled) for own in members.values()),
        )
        self._admission.on_joining = self._record_member
        self._hub.publish_statuses(lambda statuses: write_json(self._folder.sites, statuses))
        self._admission.brief(asked, Message(dict(plan.model.state_dict())))

    def _record_member(self, name: str) -> None:
        members = self._charter.members | {name: self._admission.counted[name]}
        self._amend(members=members)

    def _amend(self, **changes: Any) -> None:
        with self._hub.changed:
            self._charter = self._charter.model_copy(update=changes)
            self._charter.write(self._folder)

    def _train(self, plan: Plan) -> None:
        admission, config, folder = self._admission, plan.config, self._folder
        ready = admission.gather(admission.has_labels, self._charter.members)
        with self._hub.changed:
            self._amend(members={name: admission.counted[name] for name in admission.members})
        self._reporter.say(
            f"{config.method} with {config.model}: {counted(len(ready), 'site')}, "
            f"{len(plan.spec.classes):,} classes, {counted(plan.recipe.rounds, 'round')}. "
            f"Writing to {folder.path}"
        )
        transport = RemoteTransport(
            self._hub,
            plan.recipe,
            len(plan.spec.classes),
            admission.roll,
            admission.sharing,
            self._order.rules.quorum,
            self._reporter,
        )
        threads = config.threads or threads_for(torch.device("cpu"), config.clients)
        with torch_settings(threads), divergence_advice(folder):
            training = Training(plan, folder, transport, admission.roll, transport.remarks)
            summary = training.run("Round", self._reporter)
        write_json(folder.summary, summary | {"notes": self._reporter.notes})

    def _deliver(self) -> None:
        hub, summary = self._hub, read_json(self._folder.summary)
        spec, model = load_model(self._folder.model)
        outcome = terms.Outcome(
            temperature=spec.temperature, summary={key: summary[key] for key in SHOWN_TO_SITES}
        )
        weights = FlatModel(spec.trained_part(model), torch.device("cpu")).weights()
        body = (outcome.as_message() | weights.as_message("model")).to_bytes()
        tasks = {name: Task([body]) for name in hub.invited()}
        hub.offer(tasks)

        def lacking() -> list[str]:
            has_it = {*self._charter.delivered, *(n for n, task in tasks.items() if task.reply)}
            hub.finished = has_it
            if has_it != set(self._charter.delivered):
                self._amend(delivered=tuple(sorted(has_it)))
            return [name for name in self._charter.members if name in tasks and name not in has_it]

        self._admission.await_stragglers(lacking)
        if names := lacking():
            self._reporter.say(
                f"These sites do not have the final model: {some(names)}. To hand it over when "
                f"they are back: semifed resume {self._folder.path}"
            )


def _earlier(config: Config) -> SavedModel | None:
    return SavedModel.find(config.init) if config.init else None


def _first_model(spec: ModelSpec, config: Config, earlier: SavedModel | None) -> Classifier:
    with torch_settings(torch.get_num_threads()):
        return first_model(spec, config, None, earlier)
