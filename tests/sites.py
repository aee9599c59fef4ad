"""Real federations for tests: as processes on loopback, or as threads with no network."""

import json
import socket
import subprocess
import threading
import time
from pathlib import Path

import psutil
from helpers import COMMAND, write_photos

import semifed

NAMES = ("east", "north", "south")
SETTINGS = {"model": "compact", "width": 8, "rounds": 4, "local_steps": 2, "precision": "float32"}
PATIENCE = 240


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_sites(root, names=NAMES):
    """A folder for each site, with a test split of its own, so a simulation has the same split."""
    for index, name in enumerate(names):
        write_photos(root / name / "train", 40 + 9 * index, unlabelled=20, seed=index)
        write_photos(root / name / "test", 12, unlabelled=0, seed=100 + index)
    return root


def simulate(root, **settings):
    settings = SETTINGS | {"workers": 1, "threads": 1, "quiet": True} | settings
    return semifed.run(data=root / "data", partition="folders", out=root / "simulated", **settings)


def until(condition):
    limit = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < limit, "timed out"
        time.sleep(0.02)


def lines_of(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


class Processes:
    """The three commands, as users run them."""

    def __init__(self, root, names=NAMES, host="localhost"):
        self.root, self.port, self.running, self._seen = Path(root), free_port(), {}, []
        write_sites(self.root / "data", names)
        semifed.invite(*names, host=host, port=self.port, out=self.root / "federation")

    def start(self, name, *words, prefix=()):
        with (self.root / f"{name}.log").open("ab") as log:
            command = [*prefix, *COMMAND, *map(str, words)]
            self.running[name] = subprocess.Popen(command, cwd=self.root, stdout=log, stderr=log)

    def serve(self, *flags, prefix=(), **settings):
        assignments = [f"--set={key}={value}" for key, value in (SETTINGS | settings).items()]
        self.start(
            "coordinator",
            "serve",
            "federation",
            "--out",
            "run",
            *assignments,
            *flags,
            prefix=prefix,
        )

    def join(self, name, *flags, prefix=()):
        kit = f"federation/{name}.kit"
        self.start(
            name,
            "join",
            kit,
            "--data",
            f"data/{name}",
            "--state",
            name,
            "--threads",
            1,
            *flags,
            prefix=prefix,
        )

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def history(self):
        return lines_of(self.root / "run" / "metrics.jsonl")

    def reach(self, number):
        def has_reached():
            assert self.running["coordinator"].poll() in (None, 0), self.log("coordinator")
            return len(self.history()) >= number

        until(has_reached)

    def signal(self, name, number):
        self._seen += psutil.Process(self.running[name].pid).children(recursive=True)
        self.running[name].send_signal(number)

    def finish(self):
        for name, process in self.running.items():
            assert process.wait(PATIENCE) == 0, self.log(name)
            assert "Traceback" not in self.log(name)

    def leftovers(self):
        """Children of the processes that were signalled."""
        return [p for p in self._seen if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    def close(self):
        for process in self.running.values():
            process.kill()
            process.wait()


class Threads:
    """`serve` and `join` themselves, with a function call in place of FLARE's connection."""

    def __init__(self, root, monkeypatch, names=NAMES):
        self.root, self.outcomes, self._threads = Path(root), {}, {}
        self.tamper = {}
        """For a site, a function that sees each request and reply, and may return another reply."""
        self.cut_off = set()
        self._board, self._has_ended = None, False
        write_sites(self.root / "data", names)
        self.federation = self.root / "federation"
        semifed.invite(*names, host="localhost", port=1, out=self.federation)
        self._connect(monkeypatch)

    def _connect(self, monkeypatch):
        from semifed.deployment.participant import Participant

        network, answer, one_at_a_time = self, Participant.answer, threading.Lock()

        class Listener:
            def __init__(self, kit, board):
                network._board = board

            def close(self):
                network._board = None

        class Caller:
            def __init__(self, kit):
                self.kit = kit

            def call(self, packet):
                board = network._board
                if network._has_ended:
                    raise semifed.SemifedError("The test has ended.")
                if self.kit.site in network.cut_off and board:
                    board.hung_up(self.kit.site)
                if self.kit.site in network.cut_off or board is None:
                    raise ConnectionError("no route")
                return board.answer(self.kit.identity, self.kit.site, packet)

            def close(self):
                if network._board:
                    network._board.hung_up(self.kit.site)

        def tampered(participant, request):
            with one_at_a_time:  # They share torch's random state, as processes would not.
                reply = answer(participant, request)
            return self.tamper.get(participant._name, lambda *_: None)(request, reply) or reply

        monkeypatch.setattr("semifed.deployment.serving.Listener", Listener)
        monkeypatch.setattr("semifed.deployment.joining.Caller", Caller)
        monkeypatch.setattr(Participant, "answer", tampered)
        monkeypatch.setattr("semifed.transports.remote.hub.HOLD_SECONDS", 0.2)
        monkeypatch.setattr("semifed.transports.remote.hub.GLANCE_SECONDS", 0.05)
        monkeypatch.setattr("semifed.transports.remote.errands.RETRY_SECONDS", 0.05)

    def start(self, name, function, *arguments, **options):
        def run():
            try:
                self.outcomes[name] = function(*arguments, **options)
            except BaseException as error:
                self.outcomes[name] = error

        self.outcomes.pop(name, None)
        self._threads[name] = threading.Thread(target=run, daemon=True)
        self._threads[name].start()

    def serve(self, **settings):
        settings = SETTINGS | {"out": self.root / "run", "threads": 1} | settings
        self.start("coordinator", semifed.serve, self.federation, **settings)

    def join(self, *names, **options):
        for name in names:
            own = {"data": self.root / "data" / name, "state": self.root / name, "threads": 1}
            self.start(name, semifed.join, self.federation / f"{name}.kit", **own | options)

    def result(self, name="coordinator"):
        until(
            lambda: name in self.outcomes or isinstance(self.outcomes.get("coordinator"), Exception)
        )
        outcome = self.outcomes.get(name) or self.outcomes["coordinator"]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def status(self, name):
        return self._board.status(name) if self._board else ""

    def stop_coordinator(self):
        self._board.fail(semifed.SemifedError("stopped"))

    def close(self):
        self._has_ended = True
        if self._board:
            self.stop_coordinator()
        for thread in self._threads.values():
            thread.join(PATIENCE)
