"""The breakdown by site and class, from whatever the run was allowed to see."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, vstack

from semifed.data.site import UNLABELLED, Site
from semifed.federation.scores import Verdict
from semifed.runs.breakdown import Breakdown, tally


def break_down(classes: Sequence[str], verdict: Verdict, simulated: Sequence[Site]) -> Breakdown:
    """At real sites, all that is known by class comes from those that shared their scores."""
    counts, width = {}, len(classes) + 1
    if verdict.total.confusion is not None:
        counts["confusion"] = coo_array(verdict.total.confusion.numpy())
    if not simulated:
        if shared := verdict.classes_by_site:
            rows = [coo_array(np.append(own.numpy(), 0)[None]) for own in shared.values()]
            counts["held_out"] = vstack(rows).tocoo()
        return Breakdown(list(classes), list(shared), counts)

    owners = np.repeat(np.arange(len(simulated)), [len(site.rows) for site in simulated])
    truth = np.concatenate([s.labels if s.truth is None else s.truth for s in simulated]) % width
    known = np.concatenate([site.labels for site in simulated]) != UNLABELLED
    for name, pool in (("labelled", known), ("unlabelled", ~known)):
        counts[name] = tally(owners[pool], truth[pool], (len(simulated), width))
    return Breakdown(list(classes), [site.name for site in simulated], counts)
