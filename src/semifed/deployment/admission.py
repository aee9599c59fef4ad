"""How a site becomes a member: it introduces itself, counts its images, and accepts the terms."""

import math
import statistics
import time
from collections.abc import Callable, Collection, Sequence

from semifed.core.errors import SemifedError, some
from semifed.core.message import Message
from semifed.core.progress import Reporter
from semifed.data.catalogue import fold, index_names
from semifed.data.images import Shape
from semifed.deployment import terms
from semifed.deployment.charter import Rules
from semifed.federation.roster import Member
from semifed.transports.remote.hub import Hub, Step, Task


class Admission:
    """Sites that come late or restart take the same steps, while the run goes on."""

    def __init__(self, hub: Hub, rules: Rules, reporter: Reporter) -> None:
        self._hub, self._rules, self._reporter = hub, rules, reporter
        self._introductions: dict[str, terms.Introduction] = {}
        self._classes: Sequence[str] | None = None
        self._grace_left = rules.wait
        self.counted: dict[str, terms.Totals] = {}
        self.members: dict[str, Member] = {}
        self.sharing: set[str] = set()
        self.on_joining: Callable[[str], None] = lambda name: None

    def enrol(self, name: str, totals: terms.Totals) -> None:
        self.counted[name] = totals
        self.members[name] = Member(**totals.model_dump())

    def roll(self) -> dict[str, Member]:
        """Without removed sites, and in an order that does not depend on who came first."""
        with self._hub.changed:
            return {
                name: self.members[name] for name in self._hub.invited() if name in self.members
            }

    def greet(self, *, wants_classes: bool) -> None:
        self._add(terms.Greeting(wants_classes=wants_classes).as_message(), self._introduced)

    def prepare(self, asked: terms.DataTerms) -> None:
        self._classes = asked.spec.classes
        self._add(asked.as_message(), self._counted)

    def brief(self, asked: terms.TrainingTerms, weights: Message) -> None:
        self._add(asked.as_message() | weights.nested("weights"), self._consented, last=True)

    def _add(
        self, request: Message, accept: Callable[[str, Message], None], *, last: bool = False
    ) -> None:
        self._hub.add_step(Step(Task([request.to_bytes()]), accept), last=last)

    def _introduced(self, name: str, reply: Message) -> None:
        introduction = terms.Introduction.read(reply)
        if self._classes is not None:
            known = set(map(fold, self._classes))
            if unknown := [repr(own) for own in introduction.classes if fold(own) not in known]:
                raise SemifedError(
                    f"The run began without the class {some(unknown)}. Rename it, or set its "
                    "labels aside with --unlabelled."
                )
        self._introductions[name] = introduction

    def _counted(self, name: str, reply: Message) -> None:
        self.counted[name] = terms.Totals.read(reply)

    def _consented(self, name: str, reply: Message) -> None:
        self.sharing.discard(name)
        if terms.Consent.read(reply).shares_model:
            self.sharing.add(name)
        self.enrol(name, self.counted[name])
        self.on_joining(name)

    def gather(
        self,
        suffices: Callable[[list[str]], bool],
        expected: Collection[str] | None = None,
    ) -> list[str]:
        """Wait for the sites to finish the steps so far, and return those that have.

        One that is at work gets until the deadline, and one that is away `rules.wait`, in all.
        """
        hub, ready = self._hub, list[str]()
        fewest = self._rules.quorum
        enough_since, last_said = math.inf, ""

        def is_done() -> bool:
            nonlocal enough_since, last_said
            names = [n for n in hub.invited() if expected is None or n in expected]
            ready[:] = [n for n in hub.invited() if hub.steps_done(n) == len(hub.steps)]
            missing = [n for n in names if n not in ready and not hub.has_left(n)]
            is_enough = len(ready) >= fewest and suffices(ready)
            enough_since = min(enough_since, time.monotonic()) if is_enough else math.inf
            at_work = [n for n in missing if hub.is_connected(n)]
            patience = self._rules.deadline if at_work else self._grace_left
            if is_enough and (not missing or time.monotonic() - enough_since >= patience):
                return True
            away = [n for n in names if not hub.is_connected(n)]
            need = f"a round needs {fewest}" if len(ready) < fewest else "too few labels are here"
            why = f"for up to {self._grace_left:.0f} s" if is_enough else f"since {need}"
            said = f"Waiting for {some(away) or 'another site'}, {why}."
            if not at_work and said != last_said:
                self._reporter.say(last_said := said)
            return False

        hub.wait_until(is_done)
        self._grace_left = max(0, self._grace_left - (time.monotonic() - enough_since))
        return ready

    def await_stragglers(self, lacking: Callable[[], list[str]]) -> None:
        """Until none is `lacking`, with the same patience as `gather`."""
        hub, began = self._hub, time.monotonic()

        def is_done() -> bool:
            names = [name for name in lacking() if not hub.has_left(name)]
            at_work = any(map(hub.is_connected, names))
            patience = self._rules.deadline if at_work else self._rules.wait
            return not names or time.monotonic() - began >= patience

        hub.wait_until(is_done)

    def has_labels(self, names: Sequence[str]) -> bool:
        return any(self.counted[name].labelled for name in names)

    def union_of_classes(self, names: Sequence[str]) -> list[str]:
        return index_names(own for name in names for own in self._introductions[name].classes)[1]

    def typical_shape(self, names: Sequence[str]) -> Shape:
        said = [self._introductions[name] for name in names]
        return Shape(
            statistics.median_low(own.side for own in said),
            max(own.channels for own in said),
            white=max(own.white for own in said),
        )

    def may_mirror(self, names: Sequence[str]) -> bool:
        return all(self._introductions[name].mirror for name in names)
