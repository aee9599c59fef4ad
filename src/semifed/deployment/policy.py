"""What a site agrees to. Only its own command line can widen this."""

import re
from dataclasses import dataclass

from semifed.core.errors import SemifedError
from semifed.core.part import Part
from semifed.deployment.terms import FEWEST_IMAGES, Totals, TrainingTerms
from semifed.federation.recipe import Recipe
from semifed.models.spec import BUILT_IN
from semifed.recipes.method import METHODS, names_in
from semifed.transports.remote.transport import FEWEST_REPLIERS

# timm also takes addresses of repositories and folders. This leaves only its own list.
LISTED_BACKBONE = re.compile(r"timm:\w+(\.[\w-]+)?")


class DeclinedError(SemifedError):
    """The coordinator is told this message, so it must hold nothing private."""


@dataclass(frozen=True)
class Policy:
    share_model: bool = False
    share_class_scores: bool = False
    allowed: tuple[str, ...] = ()
    """Models and methods named as `module:name`."""
    fewest_images: int = FEWEST_IMAGES

    def check_model(self, name: str) -> None:
        if name not in BUILT_IN and not LISTED_BACKBONE.fullmatch(name):
            self._check_allowed("model", name)

    def check_method(self, method: str) -> None:
        for name in names_in(method):
            if name not in METHODS:
                self._check_allowed("method", name)

    def _check_allowed(self, kind: str, name: str) -> None:
        if name not in self.allowed:
            raise DeclinedError(
                f"The {kind} '{name[:200]}' names a module or a file, and a site runs only "
                "semifed's own code. If it is installed at the site and trusted, join with --allow "
                "and its name."
            )

    def check_size(self, images: int) -> None:
        if 0 < images < self.fewest_images:
            raise DeclinedError(
                f"The site has under {self.fewest_images} training images, and an update made "
                "from so few reveals much about each. Add images, or join with a lower "
                "--fewest-images."
            )

    def check_exposure(self, terms: TrainingTerms, recipe: Recipe, totals: Totals) -> None:
        if not recipe.uses_unlabelled:
            self.check_size(totals.labelled)
        if self.share_model:
            return
        if any(type(part).exchange is not Part.exchange for part in recipe.parts):
            cause = "A vote, such as SemiFed's, shows each site's model to the other sites"
        elif terms.quorum < FEWEST_REPLIERS:
            cause = f"With a quorum of {terms.quorum}, the average can reveal this site's model"
        elif totals.labelled and terms.labelled_sites < FEWEST_REPLIERS:
            cause = (
                f"Under {FEWEST_REPLIERS} sites have labels, so an average of those that learn "
                "from labels can reveal this site's model"
            )
        else:
            return
        raise DeclinedError(f"{cause}. To consent to that, join with --share-model.")
