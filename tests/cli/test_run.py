import json
import subprocess
import sys

from helpers import command

from semifed import Config
from semifed.cli.options import parse_assignments


def test_help_answers_without_importing_torch():
    arguments = [sys.executable, "-X", "importtime", "-m", "semifed", "run", "--help"]
    shown = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--labels-at" in shown.stdout
    assert "torch" not in shown.stderr


def test_the_demo_passes_ninety_per_cent_and_beats_the_labels_alone(tmp_path):
    finished = command("run", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["accuracy"] >= 0.9
    assert summary["baselines"]["labels-only"]["gain"] > 0.01
    assert finished.stdout.startswith("Accuracy: ")
    assert "Labels alone" in finished.stdout
    assert "accuracy" in finished.stderr


def test_flags_override_set_which_overrides_the_file(tmp_path):
    file, out = tmp_path / "experiment.toml", tmp_path / "run"
    file.write_text('data = "digits"\nrounds = 9\nseed = 4\nwidth = 4\n[client]\nbatch_size = 4\n')
    sets = ["--set", "rounds=5", "--set", "client.lr=0.25", "--set", "local_steps=1"]
    finished = command("run", file, *sets, "--rounds", 2, "--workers", 1, "--out", out, "--json")
    assert json.loads(finished.stdout)["rounds"] == 2
    config = Config.from_file(out / "config.toml")
    assert (config.seed, config.client.lr, config.client.batch_size) == (4, 0.25, 4)


def test_a_mistake_ends_with_one_line_and_no_traceback(tmp_path):
    failed = command("run", "--set", "round=3", cwd=tmp_path)
    assert failed.returncode == 1
    assert (failed.stdout, failed.stderr) == (
        "",
        "Error: Unknown setting 'round'. Did you mean 'rounds'?\n",
    )


def test_set_needs_no_quotes_or_brackets():
    texts = [
        "vote.rounds=5,10",
        "vote.thresholds=0.9",
        "labels=10%",
        "label_column=2024",
        "baselines=true",
    ]
    assert parse_assignments(texts, Config.setting_types()) == {
        "vote.rounds": [5, 10],
        "vote.thresholds": [0.9],
        "labels": "10%",
        "label_column": "2024",
        "baselines": True,
    }
