"""The distribution of a measurement: a histogram, blurred by a Gaussian error."""

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.population.cuts import blur

_REACH = 8.5


def mixture_below(points: Floats, errors: Floats, edges: Floats, masses: Floats) -> Floats:
    """The mass measured below each point, ``(draw, point)``, for ``(draw, interval)`` masses between the edges."""
    below = np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)
    chances = np.array([np.interp(points, edges, draw) for draw in below]).T.copy()
    # Errors move mass across each edge in proportion to the jump in density there.
    jumps = np.diff(masses / np.diff(edges), axis=1, prepend=0.0, append=0.0).T.copy()
    firsts, stops = (np.searchsorted(edges, points + reach * errors) for reach in (-_REACH, _REACH))
    _add_blur(np.array(points), np.array(errors), np.array(edges), np.column_stack([firsts, stops]), jumps, chances)
    return chances.T


@kernel(allocates=False)
def _add_blur(points: Floats, errors: Floats, edges: Floats, spans: Ints, jumps: Floats, chances: Floats) -> None:
    for i in range(len(points)):
        for edge in range(spans[i, 0], spans[i, 1]):
            amount = blur(points[i] - edges[edge], errors[i])
            for draw in range(jumps.shape[1]):
                chances[i, draw] += amount * jumps[edge, draw]
