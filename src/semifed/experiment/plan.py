"""Everything that is settled before round 1, in a simulation and at real sites alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from semifed.core.errors import some
from semifed.core.progress import Reporter
from semifed.data.site import Site, is_shared_hold_out
from semifed.experiment.model_choice import model_settings
from semifed.federation.recipe import Recipe
from semifed.inference.features import backbone_identity
from semifed.models.classifier import Classifier
from semifed.models.spec import ModelSpec
from semifed.recipes.config import Config
from semifed.recipes.defaults import with_defaults
from semifed.recipes.request import Request
from semifed.recipes.resolve import resolve
from semifed.recipes.situation import Situation
from semifed.recipes.styles import style_of


@dataclass(frozen=True)
class Plan:
    config: Config
    """With every setting resolved."""
    recipe: Recipe
    spec: ModelSpec
    model: Classifier
    solo: list[str]
    """The clients, if each trains alone."""
    names_sites: bool
    """The clients are places that the user knows, so each one's score is of interest."""
    sites: list[Site]
    """Empty where they are real."""

    @property
    def shown_sites(self) -> list[Site]:
        return [site for site in self.sites if not is_shared_hold_out(site.name, len(site.rows))]

    @property
    def backbone_digest(self) -> str | None:
        """Of a frozen backbone, which no checkpoint holds."""
        return f"{backbone_identity(self.model):016x}" if self.config.frozen else None

    @property
    def trained_part(self) -> Classifier:
        return self.spec.trained_part(self.model)


def settle(
    request: Request,
    config: Config,
    spec: ModelSpec,
    pools: Mapping[str, tuple[int, int]],
    scored: int,
    reporter: Reporter,
    *,
    mirror: bool,
    simulated: bool,
) -> tuple[Config, Recipe]:
    """Fill the gaps in `config` from each site's labelled and unlabelled totals."""
    clients = clients_that_train(request, pools, reporter)
    style = style_of(spec, pretrained=config.pretrained)
    situation = Situation(
        spec,
        style if simulated else replace(style, most_clients=None),
        request.active_parts(),
        [pools[name] for name in clients],
        sum(map(sum, pools.values())),
        scored * (len(clients) if request.method.arrangement == "solo" else 1),
        mirror,
    )
    config = config.updated(model_settings(spec))
    asked = config.dotted().keys() - set(config.defaulted)
    config, recipe = resolve(with_defaults(config, situation), request.method, len(pools))
    chosen = [key for key in Config(**config.spelt_out()).dotted() if key not in asked]
    return config.updated({"defaulted": [key for key in chosen if key != "defaulted"]}), recipe


def clients_that_train(
    request: Request, pools: Mapping[str, tuple[int, int]], reporter: Reporter
) -> list[str]:
    pools = {name: own for name, own in pools.items() if not is_shared_hold_out(name, sum(own))}
    parts = request.active_parts()
    semi_supervised = any(part.uses_unlabelled for part in parts)
    if semi_supervised and not any(unlabelled for _, unlabelled in pools.values()):
        reporter.note(
            "Every training image has a label, so there are no unlabelled images to learn from."
        )
    needs_labels = not semi_supervised or request.method.arrangement == "solo"
    clients = [
        name for name, (known, rest) in pools.items() if known or (rest and not needs_labels)
    ]
    taking_part = set(clients)
    if idle := [name for name in pools if name not in taking_part]:
        lack = "labelled images" if needs_labels else "training images"
        reporter.note(
            f"{len(idle):,} of {len(pools):,} clients have no {lack} and sit out: {some(idle)}."
        )
    return clients
