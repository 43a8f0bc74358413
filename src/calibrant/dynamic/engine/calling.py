"""How the engine's kernels call one another, so that a first fit compiles as little as it can.

numba optimises a callee again inside each caller, and compiles every branch. A kernel that is reached through its
address is compiled once, and only if the model needs it.
"""

from typing import Any

from numba.core import cgutils, types
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from calibrant.core.arrays import Floats
from calibrant.core.jit import Function, kernel


def spliced(function: Function) -> Function:
    """A kernel whose code is copied into its caller. Each level of real calls would optimise all below it again."""
    compiled = kernel(allocates=False)(function)
    getattr(compiled, "targetoptions", {})["inline"] = "always"
    return compiled


class _Internal(CPUDispatcher):  # type: ignore[misc]
    def __call__(self, *arguments: object) -> None:
        raise TypeError(f"Only kernels can call {self.__name__}.")


def internal(compiled: Function) -> Function:
    """Give a kernel no entry from Python. Code to unpack its tuples would take longer to compile than it does."""
    if isinstance(compiled, CPUDispatcher):
        compiled.targetoptions["no_cpython_wrapper"], compiled.__class__ = True, _Internal
    return compiled


def _caller(result: Any) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def call_at(typing_context: Any, address: Any, arguments: Any) -> Any:
        kinds = [types.unliteral(kind) for kind in arguments]

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            function = builder.inttoptr(given[0], context.call_conv.get_function_type(result, kinds).as_pointer())
            values = cgutils.unpack_tuple(builder, given[1])
            status, value = context.call_conv.call_function(builder, function, result, kinds, values)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return value

        return result(types.int64, arguments), generate

    return call_at


# Each takes an address and a tuple of arguments, whose types must be those that the address was compiled for.
call, evaluate = _caller(types.none), _caller(types.float64)


@internal
@kernel(allocates=False, inline=True)
def copy(source: Floats, destination: Floats, count: int) -> None:
    for i in range(count):
        destination[i] = source[i]
