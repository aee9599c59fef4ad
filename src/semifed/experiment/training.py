"""The rounds of a planned run: train, score, log and checkpoint."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from semifed.core.errors import SemifedError
from semifed.core.progress import Reporter
from semifed.data.site import HoldOut
from semifed.experiment.conclusion import (
    Verdicts,
    accuracies,
    details,
    save_final_model,
    write_breakdown,
)
from semifed.experiment.plan import Plan
from semifed.federation.roster import Member
from semifed.federation.round_log import RoundLog
from semifed.federation.server import Server
from semifed.federation.transport import RosterChangedError, Transport
from semifed.models.flat import FlatModel
from semifed.models.storage import save_weights
from semifed.runs.checkpoint import Journal
from semifed.runs.folder import RunFolder
from semifed.runs.tensorboard import tensorboard_log

SNAPSHOT_PLACES = (0.2, 0.4, 0.6, 0.8)


def is_snapshot_round(number: int, rounds: int) -> bool:
    """A few earlier global models are kept, whose agreement `label` reports."""
    return number > 0 and number in {int(place * rounds) for place in SNAPSHOT_PLACES}


class Training:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        transport: Transport,
        roll: Callable[[], Mapping[str, Member]],
        remarks: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        """Each round begins by calling the `roll`, and `remarks` are added to its line."""
        self._plan, self._folder, self._roll, self._remarks = plan, folder, roll, remarks
        self._flat = FlatModel(plan.trained_part, torch.device("cpu"))
        self._members = roll()
        start = self._flat.weights()
        alone: list[Mapping[str, Member]] = [{name: self._members[name]} for name in plan.solo]
        self._servers = [
            Server(
                plan.recipe, start, self._flat.slots, plan.trained_part.classes, members, transport
            )
            for members in alone or [self._members]
        ]
        self._journal = Journal(folder, self._servers, plan.config.checkpoint_seconds)

    def run(self, title: str, reporter: Reporter) -> dict[str, Any]:
        """Play the rounds that remain, and return the summary."""
        config, journal, rounds = self._plan.config, self._journal, self._plan.recipe.rounds
        if not journal.round:
            journal.save()
        accuracy, scores = "", None
        with (
            reporter.task(title, rounds, journal.round) as advance,
            tensorboard_log(self._folder, journal.round, config.tensorboard) as also_log,
        ):
            for number in range(journal.round + 1, rounds + 1):
                line = self._play(number)
                if number == rounds or number % (config.eval_every or 1) == 0:
                    scores = self._score(final=number == rounds)
                    line |= accuracies(self._plan, scores)
                    accuracy = f"accuracy {line['accuracy']:.1%}" if "accuracy" in line else ""
                self._snapshot(number)
                journal.record({**line, **self._remarks()})
                also_log(line)
                loss = f"loss {line['loss']:.3f}" if "loss" in line else ""
                advance(number, f"{loss}  {accuracy}".strip())
        journal.finish()
        return self._conclude(scores or self._score(final=True))

    def _each[T](self, action: Callable[[Server], T]) -> list[T]:
        """Clients that train alone have a server each, and together they fill the workers."""
        config = self._plan.config
        if len(self._servers) == 1 or config.workers == 1:
            return [action(server) for server in self._servers]
        threads = ThreadPoolExecutor(
            config.workers, initializer=partial(torch.set_num_threads, config.threads or 1)
        )
        try:
            return list(threads.map(action, self._servers))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _play(self, number: int) -> dict[str, Any]:
        if (members := self._roll()) is not self._members:
            self._members = members
            self._servers[0].enrol(members)
        log = RoundLog()
        try:
            for own in self._each(lambda server: server.play_round(number)):
                log.merge(own)
        except RosterChangedError:
            return self._play(number)
        if self._plan.solo:
            log.bytes_sent = 0
        return {"round": number, **log.line()}

    def _snapshot(self, number: int) -> None:
        if not self._plan.solo and is_snapshot_round(number, self._plan.recipe.rounds):
            self._flat.load(self._servers[0].model)
            save_weights(self._folder.snapshot(number), self._flat.module)

    def _score(self, *, final: bool) -> Verdicts:
        splits: tuple[HoldOut, ...] = ("validation", "test")
        scores: Verdicts = {}
        for split in splits[: splits.index(self._plan.config.score_on) + 1]:
            if judges := [
                name for name, member in self._members.items() if member.held_out.get(split)
            ]:
                verdicts = self._each(
                    partial(Server.evaluate, split=split, judges=judges, final=final)
                )
                scores |= {split: verdicts} if verdicts[0].total.images else {}
        if final and self._plan.config.score_on not in scores:
            raise SemifedError(
                f"No site with {self._plan.config.score_on} images is there to score the model. "
                "Every finished round is saved. Resume the run when one is."
            )
        return scores

    def _conclude(self, scores: Verdicts) -> dict[str, Any]:
        journal = self._journal
        for index, server in enumerate(self._servers):
            self._flat.load(server.average)
            save_final_model(self._plan, self._folder, scores, index)
        write_breakdown(self._plan, self._folder, scores)
        return {
            **accuracies(self._plan, scores),
            "scored_on": self._plan.config.score_on,
            "rounds": journal.round,
            "seconds": round(journal.seconds, 3),
            "checkpoint_seconds": round(journal.checkpoint_seconds, 3),
            "bytes_sent": journal.bytes_sent,
            **details(self._plan, scores),
        }
