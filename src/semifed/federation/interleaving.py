"""Several clients in flight on one GPU, served in rotation by one thread.

A small network's kernels each fill a fraction of a GPU, so those of different clients overlap.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext

from semifed.core.message import Message
from semifed.core.parallel import JOBS_IN_FLIGHT
from semifed.federation.learner import Learner

Answering = Generator[None, None, Message]
Task = Callable[[Learner], Answering]


def interleave(tasks: Iterable[Task], learners: list[Learner]) -> Iterator[Message]:
    """The tasks' replies, in order. `learners` grows while tasks pause and memory allows."""
    waiting, idle = deque(enumerate(tasks)), learners[::-1]
    running: deque[tuple[int, Learner, Answering]] = deque()
    replies: dict[int, Message] = {}
    due = 0
    while waiting or running:
        may_start = bool(waiting) and len(replies) < JOBS_IN_FLIGHT * len(learners)
        if may_start and not idle and (twin := learners[0].twin(len(learners))):
            learners.append(twin)
            idle.append(twin)
        if may_start and idle:
            (index, task), learner = waiting.popleft(), idle.pop()
            answering = task(learner)
        else:
            index, learner, answering = running.popleft()
        try:
            with learner.lane.entered() if learner.lane else nullcontext():
                next(answering)
            running.append((index, learner, answering))
        except StopIteration as finished:
            replies[index] = finished.value
            idle.append(learner)
        while due in replies:
            yield replies.pop(due)
            due += 1
