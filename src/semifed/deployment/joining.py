"""`join`: a site's part in a run, from its first call to the final model."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError
from semifed.core.message import Message
from semifed.core.progress import Advance, Reporter
from semifed.data.catalogue import ReadOptions
from semifed.data.readers import read_data
from semifed.deployment.participant import Participant, UnknownClassError
from semifed.deployment.policy import DeclinedError, Policy
from semifed.deployment.site_folder import SiteFolder
from semifed.deployment.terms import FEWEST_IMAGES, Outcome
from semifed.experiment.arguments import with_absolute_paths
from semifed.experiment.result import Result
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config
from semifed.report.reporting import write_report
from semifed.transports.flare.kits import Kit
from semifed.transports.flare.links import Caller
from semifed.transports.remote.errands import Errands


def join(
    kit: str | os.PathLike[str],
    data: Any,
    *,
    state: str | os.PathLike[str] | None = None,
    share_model: bool = False,
    share_class_scores: bool = False,
    allow: Sequence[str] = (),
    fewest_images: int = FEWEST_IMAGES,
    device: str = "auto",
    threads: int | None = None,
    quiet: bool = False,
    **reading: Any,
) -> Result:
    """Take part in a real federation until its run ends.

    Args:
        kit: The file that the coordinator's `invite` wrote for this site.
        data: This site's images, in any form that `run` takes.
        state: Its folder, which ends up holding the model. By default, `SITE-state` beside the kit.
        share_model: Consent to runs in which other sites can see this site's model.
        share_class_scores: Consent to sending its final scores for each class.
        allow: Models and methods named as `module:name`, which the coordinator may then choose.
        fewest_images: With fewer training images, it declines.
        reading: How to read the data, such as `label_column="kind"`.
    """
    kit_path = Path(kit).expanduser()
    credentials = Kit.read(kit_path, "a site's kit")
    if kit_path.stat().st_mode & 0o077:
        with suppress(OSError):  # It may be mounted read-only.
            kit_path.chmod(0o600)
    is_path = isinstance(data, str | os.PathLike)
    options = ReadOptions.parse(reading).model_dump(exclude_unset=True)
    own = with_absolute_paths(
        Config(data=data if is_path else FROM_PYTHON, device=device, threads=threads, **options)
    )
    place = Path(state).expanduser() if state else kit_path.with_name(f"{credentials.site}-state")
    folder, reporter = SiteFolder(place), Reporter(quiet=quiet)
    with closing(Caller(credentials)) as caller:
        participant = Participant(
            credentials.site,
            read_data(str(own.data) if is_path else data, own),
            own,
            Policy(share_model, share_class_scores, tuple(allow), fewest_images),
            folder,
            reporter,
            shares_machine=credentials.is_loopback,
        )
        with folder.claimed():
            reporter.say(
                f"Joining {credentials.host}:{credentials.port} as '{credentials.site}'. "
                f"All that is sent is recorded in {folder.record}"
            )
            take_part(participant, caller.call, folder, reporter)
    write_report(folder.finished.path)
    return Result(folder.finished)


def take_part(
    participant: Participant, call: Callable[[bytes], bytes], folder: SiteFolder, reporter: Reporter
) -> None:
    errands = Errands(call, reporter.say)
    encoded: bytes | None = None
    advance: Advance | None = None
    with errands.heartbeat(), participant.cleanup, ExitStack() as progress:
        while True:
            request = errands.next_task(encoded)
            try:
                reply = participant.answer(request)
            except Exception as error:
                reason = _public_reason(error)
                folder.write_down(request, Message(values={"refusal": reason}))
                errands.leave(refusal=reason)
                raise
            folder.write_down(request, reply)
            encoded = reply.to_bytes()
            if request.values["exchange"] == Outcome.exchange:
                errands.leave(encoded)
                return
            if number := request.values.get("round"):
                advance = advance or progress.enter_context(
                    reporter.task("Round", participant.rounds, number - 1)
                )
                advance(number)


def _public_reason(error: Exception) -> str:
    """Any other message could name a file or a class."""
    if isinstance(error, DeclinedError):
        return str(error)
    if isinstance(error, UnknownClassError):
        return "It has labels of a class that is not among the federation's."
    kind = "was stopped by a problem" if isinstance(error, SemifedError | OSError) else "failed"
    return f"It {kind}, of which its operator has the details."
