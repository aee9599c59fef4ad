"""`serve`: what the coordinator asks for, checked, and the processes that it needs."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from semifed.core.errors import SemifedError, counted
from semifed.core.hardware import find_devices
from semifed.core.progress import Reporter
from semifed.data.catalogue import ReadOptions, fold, index_names
from semifed.data.readers import read_data
from semifed.deployment.charter import Charter, Rules
from semifed.deployment.coordinator import Coordinator, Order
from semifed.deployment.joining import take_part
from semifed.deployment.participant import Participant
from semifed.deployment.policy import Policy
from semifed.deployment.site_folder import SiteFolder
from semifed.experiment.arguments import as_config, like_earlier_run, with_absolute_paths
from semifed.experiment.execution import already_finished
from semifed.experiment.result import Result
from semifed.presets import load_preset
from semifed.recipes.config import AT_SITES, Config
from semifed.recipes.method import names_in
from semifed.recipes.request import Request
from semifed.runs.folder import RunFolder
from semifed.transports.flare import COORDINATOR
from semifed.transports.flare.kits import Federation
from semifed.transports.flare.links import Listener
from semifed.transports.remote.hub import Hub

ONLY_IN_SIMULATIONS = ("labels", "labels_at", "baselines", "clients_per_round")
# With a hyphen, which the name in no certificate has.
OWN_IDENTITY = "the-coordinator"


def serve(
    federation: str | os.PathLike[str],
    config: Config | str | os.PathLike[str] | None = None,
    /,
    *,
    classes: Sequence[str] = (),
    quorum: int | None = None,
    deadline: float | None = None,
    wait: float | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Coordinate a run among real sites. The same call goes on with it after a stop.

    Args:
        federation: The folder that `invite` wrote.
        config: Settings to start from, or the path of a TOML file of them.
        classes: The classes, so that sites send no names. By default, the union of theirs.
        quorum: The sites whose replies a round needs; 3 by default.
        deadline: Seconds after which a round goes on without slow sites; 600 by default.
        wait: Seconds to wait at the start for sites beyond the quorum; 60 by default.
        settings: As for `run`. `data` is the path of the coordinator's own images, if it has any.
    """
    sites = Federation(Path(federation).expanduser())
    config = with_absolute_paths(as_config(config).updated(settings))
    given = {"quorum": quorum, "deadline": deadline, "wait": wait}
    rules = {name: value for name, value in given.items() if value is not None}
    asked = {key: value for key, value in config.given().items() if key != "out"}
    asked["classes"] = list(classes)
    if config.out and (folder := RunFolder(Path(config.out).expanduser())).is_served:
        charter = Charter.read(folder)
        if (charter.federation_name, charter.asked) == (sites.name, asked):
            return resume_serving(folder, sites, rules, quiet=quiet)
    order = Order(
        sites, _request(like_earlier_run(config)), asked, Rules.parse(rules), _listed(classes)
    )
    return _conduct(order, RunFolder.for_new_run(config.out), Reporter(quiet=quiet))


def resume_serving(
    folder: RunFolder,
    sites: Federation | None = None,
    rules: dict[str, Any] | None = None,
    *,
    quiet: bool,
) -> Result:
    charter, reporter = Charter.read(RunFolder.open(folder.path)), Reporter(quiet=quiet)
    sites = sites or Federation(Path(charter.federation))
    if sites.name != charter.federation_name:
        raise SemifedError(f"'{sites.folder}' is no longer the federation that this run began in.")
    owed = (set(charter.members) & set(sites.sites().values())) - set(charter.delivered)
    if folder.summary.exists() and not owed:
        return already_finished(folder, reporter)
    chosen = Rules.parse(charter.rules.model_dump() | (rules or {}))
    order = Order(
        sites, Request.of(folder.settings()), charter.asked, chosen, charter.listed_classes
    )
    return _conduct(order, folder, reporter)


def _request(config: Config) -> Request:
    neutral = Config().model_dump(include=set(ONLY_IN_SIMULATIONS))
    for key, value in neutral.items():
        if getattr(config, key) != value:
            raise SemifedError(
                f"{key} is for simulations: a real run uses every site and every label that it "
                "has. Leave it out."
            )
    preset = load_preset(config.preset) if config.preset else {}
    real = {key: value for key, value in neutral.items() if key in preset}
    real |= {"data": config.data or AT_SITES, "checkpoint_seconds": 0}
    request = Request.of(config.updated(real))
    if request.method.arrangement:
        raise SemifedError(f"'{request.method.arrangement}' is for simulations. Use `semifed run`.")
    if request.config.clients_per_round:
        raise SemifedError(
            f"The preset {config.preset} samples its clients, which only a simulation does."
        )
    find_devices(request.config.device)
    return request


def _listed(classes: Sequence[str]) -> list[str]:
    names = index_names(classes)[1]
    if classes and (len(names) < 2 or len(set(map(fold, classes))) < len(classes)):
        raise SemifedError("--classes needs two or more different names, as in --classes cat,dog.")
    return names


def _conduct(order: Order, folder: RunFolder, reporter: Reporter) -> Result:
    has_data = order.request.config.data != AT_SITES
    own = {OWN_IDENTITY: COORDINATOR} if has_data else {}
    hub = Hub(lambda: order.federation.sites() | own, order.rules.deadline, reporter.say)
    if len(hub.invited()) < order.rules.quorum and not folder.summary.exists():
        raise SemifedError(
            f"A round needs {order.rules.quorum} sites, and the federation has "
            f"{counted(len(hub.invited()), 'site')}. Invite more, or lower --quorum, to which each "
            "site must consent with --share-model."
        )
    kit = order.federation.coordinator_kit()
    coordinator = Coordinator(order, folder, hub, reporter)
    with closing(Listener(kit, hub)), folder.locked(), _own_site(order, folder, hub, reporter):
        reporter.say(f"Listening for sites at {kit.host}:{kit.port}.")
        coordinator.conduct()
    return Result(folder)


@contextmanager
def _own_site(order: Order, folder: RunFolder, hub: Hub, reporter: Reporter) -> Iterator[None]:
    """The coordinator's own images are one more site, on a thread and with no network."""
    config = order.request.config
    if config.data in (None, AT_SITES):
        yield
        return
    own = Config(
        **config.model_dump(include={*ReadOptions.model_fields, "data", "device", "threads"})
    )
    policy = Policy(True, True, (config.model, *names_in(config.method)), 0)
    place, silent = SiteFolder(folder.own_site), Reporter(quiet=True)
    catalogue = read_data(config.data or "", own)
    participant = Participant(
        COORDINATOR, catalogue, own, policy, place, silent, shares_machine=False
    )
    has_ended = threading.Event()

    def call(packet: bytes) -> bytes:
        if has_ended.is_set():
            raise SemifedError("The run has ended.")
        return hub.answer(OWN_IDENTITY, OWN_IDENTITY, packet)

    def work() -> None:
        try:
            with place.claimed():
                take_part(participant, call, place, silent)
        except Exception as error:
            hub.fail(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        with suppress(KeyboardInterrupt):
            thread.join()
