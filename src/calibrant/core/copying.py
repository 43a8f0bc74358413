"""The copy that kernels use, because ``target[:] = source`` compiles many times slower."""

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel


@kernel(allocates=False, internal=True)
def copy(source: Floats, target: Floats) -> None:
    """Copy as much as both hold, so that either may be padded."""
    for j in range(min(len(source), len(target))):
        target[j] = source[j]
