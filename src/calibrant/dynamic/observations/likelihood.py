"""A likelihood that kernels can call, whichever model it came from.

An engine holds the model's *address*, which is only a number. So the engine compiles once for all models, a
model compiles only when it is used, and a user's Python function can stand in the same place.

A model's scorer is a kernel ``(data, values, log_likelihood, gradient) -> None`` with the conventions of
:meth:`Likelihood.score`. ``data`` has a row for each row of ``values``, or one row for them all.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel

Scorer: TypeAlias = Callable[[Floats, Floats, Floats, Floats], None]

ALL_STEPS = -1
IDENTITY, EXPONENTIAL, LOGISTIC = range(3)

_MATRIX, _VECTOR = types.float64[:, ::1], types.float64[::1]
_SCORER_ARGUMENTS = (_MATRIX, _MATRIX, _VECTOR, _MATRIX)


class Likelihood(NamedTuple):
    """One series under one model. It has the same numba type for every model, and threads can share it."""

    address: int  # of the scorer; negative for a C callback
    data: Floats  # (step, column): the observations and whatever depends on them alone
    design: Floats  # (step, coefficient): what multiplies each coefficient; no rows without covariates
    owners: Ints  # (coefficient,): the model's own parameter that each adds to
    links: Ints  # (own parameter,): what turns that sum into the parameter

    @kernel
    def score(self, step: int, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
        """Fill in the normalised log-likelihood of each row of ``values``, and its gradient.

        A missing observation scores 0, and an impossible one minus infinity; both have a gradient of 0.
        All arrays are C-contiguous float64.

        Args:
            step: ``ALL_STEPS`` pairs row i with step i. Otherwise every row is scored against this one step.
            values: ``(n, parameter)`` on their natural scales, in the order of the model's ``parameters``.
            log_likelihood: ``(n,)``, or empty to skip it, which saves the logarithms.
            gradient: ``(n, parameter)``, or with no rows to skip it.
        """
        first, last = (0, len(self.data)) if step < 0 else (step, step + 1)
        data = self.data[first:last]
        if len(self.design) == 0:
            _call(self.address, data, values, log_likelihood, gradient)
            return
        design = self.design[first:last]
        own = np.empty((len(values), len(self.links)))
        slopes = np.empty((len(gradient), len(self.links)))
        _combine(design, self.owners, self.links, values, own)
        _call(self.address, data, own, log_likelihood, slopes)
        _chain_rule(design, self.owners, self.links, own, slopes, gradient)


@kernel(allocates=False)
def _combine(design: Floats, owners: Ints, links: Ints, values: Floats, own: Floats) -> None:
    for i in range(len(values)):
        row = min(i, len(design) - 1)
        for j in range(len(links)):
            own[i, j] = 0.0
        for k in range(len(owners)):
            own[i, owners[k]] += design[row, k] * values[i, k]
        for j in range(len(links)):
            if links[j] == EXPONENTIAL:
                own[i, j] = math.exp(own[i, j])
            elif links[j] == LOGISTIC:
                own[i, j] = 1 / (1 + math.exp(-own[i, j]))


@kernel(allocates=False)
def _chain_rule(design: Floats, owners: Ints, links: Ints, own: Floats, slopes: Floats, gradient: Floats) -> None:
    for i in range(len(gradient)):
        row = min(i, len(design) - 1)
        for k in range(len(owners)):
            j = owners[k]
            slope = slopes[i, j]
            if links[j] != IDENTITY and slope != 0:
                slope *= own[i, j] if links[j] == EXPONENTIAL else own[i, j] * (1 - own[i, j])
            gradient[i, k] = design[row, k] * slope


@functools.cache
def address_of(function: Any, arguments: tuple[Any, ...] = _SCORER_ARGUMENTS) -> int:
    """Compile a kernel for arguments of these types, or load it from the cache, and find its machine code."""
    function.compile(arguments)
    compiled = function.overloads[arguments]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing_context: Any, address: Any, data: Any, values: Any, log_likelihood: Any, gradient: Any) -> Any:
    """Call a scorer, or the C callback at minus its address.

    A callback takes a flag to set when it has finished, then a pointer and a length for each array. If the flag
    stays clear, the engine is interrupted: ctypes swallows a Ctrl-C that arrives as the callback begins.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, *arrays = arguments
        with builder.if_else(builder.icmp_signed(">", target, target.type(0))) as (compiled, callback):
            with compiled:
                kind = context.call_conv.get_function_type(types.none, _SCORER_ARGUMENTS)
                function = builder.inttoptr(target, kind.as_pointer())
                context.call_conv.call_function(builder, function, types.none, _SCORER_ARGUMENTS, arrays)
            with callback:
                finished = cgutils.alloca_once_value(builder, target.type(0))
                flat = [finished]
                for array_type, array in zip(_SCORER_ARGUMENTS, arrays, strict=True):
                    fields = context.make_array(array_type)(context, builder, array)
                    flat += [fields.data, builder.extract_value(fields.shape, 0)]
                kind = ir.FunctionType(ir.VoidType(), [item.type for item in flat])
                builder.call(builder.inttoptr(builder.neg(target), kind.as_pointer()), flat)
                with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(finished))):
                    context.call_conv.return_user_exc(builder, KeyboardInterrupt, ())
        return context.get_dummy_value()

    if (data, values, log_likelihood, gradient) != _SCORER_ARGUMENTS:
        return None
    return types.none(types.int64, *_SCORER_ARGUMENTS), generate
