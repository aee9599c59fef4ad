"""One real site: it answers the coordinator's requests from its own images, within its policy."""

import copy
import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch

from semifed.core.errors import SemifedError, some
from semifed.core.hardware import find_devices, native_precision, threads_for, torch_settings
from semifed.core.message import Message, Weights
from semifed.core.progress import Reporter
from semifed.data.catalogue import Catalogue, Split, fold
from semifed.data.decoding import typical_shape
from semifed.data.simulate import HOLD_OUTS
from semifed.data.site import UNLABELLED, Site
from semifed.deployment import terms
from semifed.deployment.policy import DeclinedError, Policy
from semifed.deployment.site_folder import SiteFolder
from semifed.experiment.dataset import decode_and_hold_out
from semifed.experiment.storing import store
from semifed.experiment.training import is_snapshot_round
from semifed.federation.client_state import StateStore
from semifed.federation.learner import Learner
from semifed.federation.responder import Responder
from semifed.inference.loaded import shape_of
from semifed.models.flat import FlatModel
from semifed.models.storage import save_model, save_weights
from semifed.recipes.config import Config
from semifed.recipes.method import Method
from semifed.recipes.resolve import resolve
from semifed.runs.folder import write_json
from semifed.runs.membership import Membership

STATE_VERSION = re.compile(r"[0-9]{1,10}-[0-9]{1,10}")


class Participant:
    """The coordinator's first three requests set it up, and may come again after its restart."""

    def __init__(
        self,
        name: str,
        catalogue: Catalogue,
        own: Config,
        policy: Policy,
        folder: SiteFolder,
        reporter: Reporter,
        *,
        shares_machine: bool,
    ) -> None:
        """`own` is from the site's command line: its data, how to read it, and its device."""
        self._name, self._catalogue, self._own = name, catalogue, own
        self._policy, self._folder, self._reporter = policy, folder, reporter
        self._shares_machine = shares_machine
        self._device = find_devices(own.device)[0]
        self._shape = typical_shape(catalogue)
        self.cleanup = ExitStack()
        self.rounds = 0

    def answer(self, request: Message) -> Message:
        handlers = {
            terms.Greeting.exchange: self._introduce,
            terms.DataTerms.exchange: self._prepare,
            terms.TrainingTerms.exchange: self._brief,
            terms.Outcome.exchange: self._finish,
            "evaluate": self._evaluate,
        }
        return handlers.get(request.values["exchange"], self._take_turn)(request)

    def _introduce(self, request: Message) -> Message:
        catalogue = self._catalogue
        # Already here, so that a site that will decline adds no class to the run.
        self._policy.check_size(len(catalogue.rows(Split.TRAIN)))
        return terms.Introduction(
            classes=tuple(catalogue.classes) * terms.Greeting.read(request).wants_classes,
            side=self._shape.side,
            channels=3 if self._shape.channels > 1 else 1,
            white=self._shape.white,
            mirror=catalogue.mirror,
        ).as_message()

    def _prepare(self, request: Message) -> Message:
        self._data_terms = asked = terms.DataTerms.read(request)
        spec, done = asked.spec, self._folder.finished
        self._policy.check_model(spec.name)
        self._own = self._own.updated(asked.model_dump(include={"test", "validation", "seed"}))
        earlier = self._folder.in_progress(asked.run).membership
        if asked.continues and done.membership.exists() and not earlier.exists():
            Membership.read(done.membership).write(earlier)
        self._dataset = decode_and_hold_out(
            _in_classes(self._catalogue, spec.classes),
            shape_of(spec),
            self._own,
            Membership.read(earlier) if earlier.exists() else None,
            self._reporter,
        )
        catalogue = self._dataset.catalogue
        rows = catalogue.rows(Split.TRAIN)
        held = {name: catalogue.rows(split, labelled=True) for name, split in HOLD_OUTS.items()}
        held_out = {name: (own, catalogue.labels[own]) for name, own in held.items() if len(own)}
        self._site = Site(self._name, rows, catalogue.labels[rows], held_out=held_out)
        labelled, unlabelled = self._site.pool_sizes
        self._totals = terms.Totals(
            labelled=labelled,
            unlabelled=unlabelled,
            held_out={name: len(own) for name, (own, _) in held_out.items()},
        )
        self._policy.check_size(len(rows))
        self._folder.check_data(asked.run, self._dataset.digest)
        return self._totals.as_message()

    def _brief(self, request: Message) -> Message:
        asked, spec = terms.TrainingTerms.read(request), self._data_terms.spec
        self._policy.check_method(asked.method)
        settings = asked.model_dump(exclude={"quorum", "sites", "labelled_sites"})
        if asked.precision == "auto":
            settings["precision"] = native_precision(self._device)
        settings |= {"model": spec.name, "frozen": spec.frozen, "projection": spec.projection}
        config = Config(**self._own.given() | settings)
        self._config, recipe = resolve(config, Method.parse(asked.method), clients=None)
        self._policy.check_exposure(asked, recipe, self._totals)
        self.rounds, fewest = recipe.rounds, self._policy.fewest_images
        recipe = replace(recipe, fewest_images=fewest)
        if 0 < self._totals.labelled < fewest:
            self._reporter.note(
                f"With under {fewest} labels, this site sits out the rounds that use labels alone. "
                "To take part in those too, join with a lower --fewest-images."
            )

        threads = self._own.threads or threads_for(
            self._device, asked.sites if self._shares_machine else 1
        )
        self.cleanup.close()
        self.cleanup.enter_context(torch_settings(threads, asked.deterministic))
        self._model = spec.build()
        self._model.load_state_dict(request.section("weights").tensors)
        views = store(config, self._model, self._dataset, self._device, self._reporter).open(
            self._device
        )
        trained = spec.trained_part(self._model)
        learner = Learner(copy.deepcopy(trained), views, self._device, recipe)
        self._global = FlatModel(trained, torch.device("cpu"))
        self._run = self._folder.in_progress(self._data_terms.run)
        self._states = StateStore(self._run.client_states)
        self._responder = Responder(recipe, learner, [self._site], self._states)
        self._reporter.say(
            f"Taking part in {asked.method} with {spec.name}, with {len(self._site.rows):,} "
            f"images and {self._totals.labelled:,} labels."
        )
        return terms.Consent(shares_model=self._policy.share_model).as_message()

    def _evaluate(self, request: Message) -> Message:
        if request.values["split"] not in self._site.held_out:
            return Message()
        reply = self._responder.respond(self._name, request)
        if not self._policy.share_class_scores:
            reply.tensors.pop("confusion", None)
        return reply

    def _take_turn(self, request: Message) -> Message:
        values = request.values
        for key in ("state_from", "state_to"):
            if values[key] is not None and not STATE_VERSION.fullmatch(values[key]):
                raise DeclinedError(f"The coordinator's {key} is not the name of a version.")
        if values["state_from"] and not self._states.has(self._name, values["state_from"]):
            self._reporter.note(
                "This site's state from earlier rounds is gone, so it starts afresh."
            )
            values["state_from"] = None
        if values["exchange"] == "train" and is_snapshot_round(values["round"] - 1, self.rounds):
            self._global.load(Weights.read(request, "model"))
            save_weights(self._run.snapshot(values["round"] - 1), self._global.module)
        reply = self._responder.respond(self._name, request)
        if reply.values.get("state_saved"):
            self._states.flush({self._name: values["state_to"]})
        return reply

    def _finish(self, request: Message) -> Message:
        outcome, run, done = (
            terms.Outcome.read(request),
            self._data_terms.run,
            self._folder.finished,
        )
        self._folder.make_room(run)
        self._global.load(Weights.read(request, "model"))
        spec = self._data_terms.spec.model_copy(update={"temperature": outcome.temperature})
        save_model(done.model, spec, self._model)
        self._dataset.membership.write(done.membership)
        self._folder.keep_snapshots(run)
        done.metrics.touch()
        done.describe(self._config, self._dataset.digest)
        write_json(done.summary, outcome.summary | {"run": run, "notes": self._reporter.notes})
        return Message()


class UnknownClassError(SemifedError):
    """It names classes, so the coordinator hears only that there is one."""


def _in_classes(catalogue: Catalogue, classes: tuple[str, ...]) -> Catalogue:
    """With the federation's numbers for its labels."""
    numbers = {fold(name): number for number, name in enumerate(classes)}
    if unknown := [name for name in catalogue.classes if fold(name) not in numbers]:
        raise UnknownClassError(
            f"The federation has no class {some([repr(name) for name in unknown])}; its classes "
            f"are {some(classes, 20)}. Rename the class, or set its labels aside with --unlabelled."
        )
    lookup = np.array([*(numbers[fold(name)] for name in catalogue.classes), UNLABELLED])
    return replace(catalogue, labels=lookup[catalogue.labels], classes=list(classes))
