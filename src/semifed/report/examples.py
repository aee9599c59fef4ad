"""A model's most confident mistakes, as pictures. A report holds them only when asked."""

import io
import os
from typing import NamedTuple

from PIL import Image

from semifed.inference.evaluation import score_images
from semifed.inference.model import open_model
from semifed.inference.reading import read_like_run
from semifed.report.facts import Run

MOST = 24


class Mistake(NamedTuple):
    png: bytes
    truth: str
    answer: str
    confidence: float


def mistakes(run: Run, data: str | os.PathLike[str], *, quiet: bool) -> list[Mistake]:
    loaded = open_model(run.folder.path, None, "auto", quiet)
    scored = score_images(loaded, read_like_run(data, run.config, {})[0])
    confidence, answers = (scored.logits / loaded.spec.temperature).softmax(1).max(1)
    wrong = (answers != scored.labels).nonzero()[:, 0]
    pixels, found = scored.decoded.open(), []
    for index in wrong[confidence[wrong].argsort(descending=True, stable=True)][:MOST].tolist():
        image, png = pixels[scored.rows[index]], io.BytesIO()
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(png, "PNG")
        truth, answer = (scored.classes[own[index]] for own in (scored.labels, answers))
        found.append(Mistake(png.getvalue(), truth, answer, float(confidence[index])))
    return found
