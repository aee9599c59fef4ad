"""What a run makes of its scores: the calibrated model, the breakdown and the summary."""

from statistics import fmean
from typing import Any

from semifed.data.site import HoldOut
from semifed.experiment.counting import break_down
from semifed.experiment.plan import Plan
from semifed.federation.scores import Scores, Verdict, wilson_interval
from semifed.models.storage import save_model
from semifed.runs.folder import RunFolder

Verdicts = dict[HoldOut, list[Verdict]]
"""For each hold-out in use, each server's scores."""


def accuracies(plan: Plan, scores: Verdicts) -> dict[str, float]:
    means = {split: fmean(v.total.accuracy for v in verdicts) for split, verdicts in scores.items()}
    validation = {"validation_accuracy": means["validation"]} if "validation" in means else {}
    score_on = plan.config.score_on
    return ({"accuracy": means[score_on]} if score_on in means else {}) | validation


def save_final_model(plan: Plan, folder: RunFolder, scores: Verdicts, server: int) -> None:
    """The plan's model must hold that server's weights."""
    spec = plan.spec
    if plan.config.calibrate and "validation" in scores:
        temperature = scores["validation"][server].total.best_temperature
        spec = spec.model_copy(update={"temperature": temperature})
    path = folder.solo_model(server, plan.solo[server]) if plan.solo else folder.model
    save_model(path, spec, plan.model)


def write_breakdown(plan: Plan, folder: RunFolder, scores: Verdicts) -> None:
    judged = Verdict(Scores(), {}, {}) if plan.solo else scores[plan.config.score_on][0]
    break_down(plan.spec.classes, judged, plan.shown_sites).write(folder.breakdown)


def details(plan: Plan, scores: Verdicts) -> dict[str, Any]:
    verdicts = scores[plan.config.score_on]
    if plan.solo:
        each = {name: v.total.describe() for name, v in zip(plan.solo, verdicts, strict=True)}
        images, mean = verdicts[0].total.images, accuracies(plan, scores)["accuracy"]
        interval = wilson_interval(mean * images, images)
        return {"images": images, "interval": interval, "per_client": each}
    described = verdicts[0].total.describe(list(plan.spec.classes))
    if plan.names_sites:
        described["per_site"] = {name: own.describe() for name, own in verdicts[0].by_site.items()}
    return described
