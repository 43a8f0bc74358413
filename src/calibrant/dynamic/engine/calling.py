"""Calls to a kernel by its address.

numba optimises a callee again inside each caller, and compiles every branch. A kernel that is reached through its
address is compiled once, and only if the model needs it.
"""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic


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
