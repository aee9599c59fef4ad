"""Is labelling the 100 images that `label` ranks first better than labelling 100 at random?

python benchmarks/label_ranking.py CLOTHING

CLOTHING is the unpacked clothing set, with its images.csv. For each seed, a fifth of the labelled
images is the test split and 400 of the rest keep their labels. A person is played by the original
labels. Both choices are made among all unlabelled images, so both can waste a pick on one that
nobody could label.
"""

import csv
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import semifed

SEEDS = range(5)
FIRST_LABELS, NEW_LABELS = 400, 100


def trial(folder, rows, seed, scratch):
    truth = {row["image"]: row["label"] for row in rows if row["label"] not in ("Not sure", "Skip")}
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(sorted(truth)).tolist()
    test, first = set(shuffled[: len(truth) // 5]), shuffled[-FIRST_LABELS:]

    def train(name, labelled):
        sheet, known = scratch / f"{seed}-{name}.csv", test | set(labelled)
        with sheet.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["image", "label", "sender_id", "split", "image_folder"])
            for row in rows:
                image = row["image"]
                label = truth.get(image, "") if image in known else ""
                writer.writerow(
                    [image, label, row["sender_id"], "test" if image in test else "train", folder]
                )
        settings = {"partition": "column:sender_id", "seed": seed, "quiet": True}
        return sheet, semifed.run(data=sheet, out=sheet.with_suffix(""), **settings)

    sheet, before = train("before", first)
    unlabelled = [Path(proposal.path).stem for proposal in before.model.label(sheet).proposals]
    choices = {"random": rng.permutation(sorted(unlabelled)).tolist(), "ranked": unlabelled}
    after = [train(name, first + order[:NEW_LABELS])[1] for name, order in choices.items()]
    return [100 * result.accuracy for result in (before, *after)]


def main(folder):
    rows = list(csv.DictReader((folder / "images.csv").read_text().splitlines()))
    print("seed  400 labels  +100 random  +100 ranked")
    line, table = "{:>4}  {:10.1f}  {:11.1f}  {:11.1f}", []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in SEEDS:
            table.append(trial(folder, rows, seed, Path(scratch)))
            print(line.format(seed, *table[-1]), flush=True)
    print(line.format("mean", *map(statistics.mean, zip(*table, strict=True))))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
