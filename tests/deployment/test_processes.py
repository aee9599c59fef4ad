"""The three commands, with FLARE's connections between real processes."""

import shutil
import signal
import socket
import ssl
import subprocess
import sys
import uuid
from contextlib import suppress

import pytest
from helpers import REPOSITORY, command, same_weights
from sites import NAMES, Processes, simulate, until

import semifed
from semifed.transports.flare.kits import Federation, Kit
from semifed.transports.flare.links import Caller, Listener, key_files

slow = pytest.mark.slow


@slow
def test_kills_change_no_bit_and_leave_no_process(processes):
    settings = {"method": "semifed+moon", "rounds": 12}
    processes.serve(threads=1, **settings)
    for name in NAMES:
        processes.join(name, "--share-model")
    processes.reach(2)
    processes.signal("north", signal.SIGKILL)
    until(lambda: "Site 'north' is gone" in processes.log("coordinator"))
    processes.join("north", "--share-model")
    processes.reach(7)
    processes.signal("coordinator", signal.SIGKILL)
    until(lambda: not processes.leftovers())
    processes.serve(threads=1, **settings)
    processes.finish()
    simulated = simulate(processes.root, **settings)
    assert all(same_weights(processes.root / name, simulated) for name in ("run", *NAMES))
    assert [line["round"] for line in processes.history()] == list(range(1, 13))


@slow
@pytest.mark.parametrize("method", ["auto", "scaffold"])
def test_three_sites_give_the_weights_of_the_simulation(processes, method):
    processes.serve(method=method, threads=1)
    for name in NAMES:
        processes.join(name)
    processes.finish()
    assert same_weights(processes.root / "run", simulate(processes.root, method=method))


@slow
@pytest.mark.parametrize("processes", [(*NAMES, "west")], indirect=True)
def test_a_late_site_a_stalled_site_and_ctrl_c(processes):
    processes.serve("--wait", 0, "--deadline", 3, method="moon", rounds=100_000)
    for name in NAMES:
        processes.join(name)
    processes.reach(1)
    processes.join("west")
    until(lambda: "west" in processes.history()[-1]["clients"])
    processes.signal("north", signal.SIGSTOP)
    until(lambda: "absent" in processes.history()[-1])
    assert "Site 'north' is slow" in processes.log("coordinator")
    processes.signal("north", signal.SIGCONT)
    until(lambda: len(processes.history()[-1]["clients"]) == 4)
    for name, process in processes.running.items():
        processes.signal(name, signal.SIGINT)
        assert process.wait(60) != 0
        assert "Traceback" not in processes.log(name)
    assert not processes.leftovers()
    assert "semifed resume run" in processes.log("coordinator")


class Echo:
    def __init__(self):
        self.callers = []

    def answer(self, identity, line, packet):
        self.callers.append(identity)
        return packet

    def hung_up(self, line): ...

    def fail(self, error): ...


@pytest.fixture
def listening(processes):
    board = Echo()
    listener = Listener(Federation(processes.root / "federation").coordinator_kit(), board)
    yield board
    listener.close()


def kit_of(processes, name):
    return Kit.read(processes.root / "federation" / f"{name}.kit", "a kit")


def test_a_kit_from_another_federation_is_refused(processes, listening):
    (kit,) = semifed.invite(
        "north", host="localhost", port=processes.port, out=processes.root / "other"
    )
    with pytest.raises(semifed.SemifedError, match="from another federation"):
        semifed.join(kit, processes.root / "data/north", quiet=True)
    assert not listening.callers


# FLARE's own requests, from a bare cell that holds a site's kit. It prints each one's outcome.
BARE_CELL = """
import logging, os, sys, time
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.streaming.stream_types import StreamError
from semifed.transports.flare.relay import open_cell
logging.disable()
name, url, other, *files = sys.argv[1:]
cell = open_cell(name, url, *files)
cell.start()
for _ in range(50):
    time.sleep(0.1 * (not cell.core_cell.is_cell_connected("server")))
for target, channel, topic, payload in [
    ("server", "semifed", "call", b"hello"),
    ("server", "hci_channel", "command", b"submit_job"),
    ("server", "admin", "train.deploy", b"custom/code.py"),
    ("server", "semifed", "call", {"not": "bytes"}),
    (other, "admin", "train.deploy", b"custom/code.py"),
]:
    try:
        reply = cell.send_request(
            channel=channel, topic=topic, target=target, request=Message(None, payload), timeout=1.5
        )
        print(reply.get_header("cn__return_code") == "ok", flush=True)
    except StreamError:
        print(False, flush=True)
os._exit(0)
"""


def ask_as(processes, kit, name, other="nobody"):
    with key_files(kit) as files:
        words = [name, f"https://localhost:{processes.port}", other, *files.values()]
        done = subprocess.run(
            [sys.executable, "-c", BARE_CELL, *words], stdout=subprocess.PIPE, text=True, check=True
        )
    return done.stdout.split()


def test_a_kit_can_submit_no_job_and_send_no_code(processes, listening):
    north, south = kit_of(processes, "north"), Caller(kit_of(processes, "south"))
    assert south.call(b"x" * 3_000_000) == b"x" * 3_000_000
    listening.callers.clear()
    outcomes = ask_as(processes, north, north.identity, kit_of(processes, "south").identity)
    south.close()
    assert outcomes == ["True", "False", "False", "False", "False"]
    assert listening.callers == [north.identity]


def first_byte(kit):
    """Of the answer to a web request, from a client that does not check the coordinator."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with key_files(kit) as files:
        context.load_cert_chain(files["certificate"], files["key"])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", kit.port), 10)) as line:
        with suppress(ssl.SSLError, ConnectionError):
            line.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return line.recv(1)
        return b""


@slow
def test_the_coordinator_refuses_a_foreign_certificate_and_a_borrowed_name(processes, listening):
    other = processes.root / "other"
    (path,) = semifed.invite("north", host="localhost", port=processes.port, out=other)
    north = kit_of(processes, "north")
    assert (first_byte(north), first_byte(Kit.read(path, "a kit"))) == (b"H", b"")
    # FLARE itself lets any certificate use a name of this form.
    assert ask_as(processes, north, f"_admin_{uuid.uuid4()}") == ["False"] * 5
    assert not listening.callers


def test_a_port_in_use_is_named(processes, listening):
    done = command("serve", "federation", "--out", "run", cwd=processes.root)
    assert f"Cannot listen on port {processes.port}" in done.stderr
    assert not (processes.root / "run").exists()


@slow
@pytest.mark.parametrize("processes", [[f"site-{n}" for n in range(10)]], indirect=True)
def test_ten_sites_finish_a_run(processes):
    processes.serve("--wait", 600)
    for number in range(10):
        processes.join(f"site-{number}")
    processes.finish()
    assert [len(line["clients"]) for line in processes.history()] == [10] * 4


def ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


@pytest.fixture
def namespaces():
    """Two hosts, joined by one cable and to nothing else."""
    try:
        ip("netns add semifed-centre")
    except FileNotFoundError, subprocess.CalledProcessError:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        ip("netns add semifed-sites")
        ip("-n semifed-centre link add cable type veth peer name cable netns semifed-sites")
        for space, address in (("centre", 1), ("sites", 2)):
            ip(f"-n semifed-{space} address add 10.77.0.{address}/24 dev cable")
            ip(f"-n semifed-{space} link set cable up")
            ip(f"-n semifed-{space} link set lo up")
        yield
    finally:
        for space in ("centre", "sites"):
            subprocess.run(["ip", "netns", "delete", f"semifed-{space}"], check=False)


@slow
@pytest.mark.usefixtures("namespaces")
def test_a_run_crosses_a_slow_network_that_is_cut_and_heals(tmp_path):
    inside = {
        space: [shutil.which("ip"), "netns", "exec", f"semifed-{space}"]
        for space in ("centre", "sites")
    }
    processes = Processes(tmp_path, host="10.77.0.2")
    settings = {"method": "auto+moon", "rounds": 8}
    # In a program, since not every kernel can delay packets.
    delay = [
        sys.executable,
        REPOSITORY / "tests/delay.py",
        "10.77.0.2",
        "10.77.0.1",
        processes.port,
    ]
    line = subprocess.Popen([*inside["sites"], *map(str, delay)])
    try:
        processes.serve(prefix=inside["centre"], threads=1, **settings)
        for name in NAMES:
            processes.join(name, prefix=inside["sites"])
        processes.reach(3)
        ip("-n semifed-centre link set cable down")
        until(lambda: processes.log("coordinator").count("is gone") == 3)
        ip("-n semifed-centre link set cable up")
        processes.finish()
    finally:
        processes.close()
        line.kill()
        line.wait()
    assert same_weights(tmp_path / "run", simulate(tmp_path, **settings))
