"""The decorator for compiled kernels, with a cache that cannot go stale.

numba checks a cached function against its own file only, so a caller keeps the old code of a callee that was
edited elsewhere. Here each cache file is named after everything that went into it: the source of every module
whose kernels it can reach, the constants of those modules, and the named tuples among its arguments.
"""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from numba.core import caching, types
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.typing import templates
from numba.extending import _Intrinsic, lower_builtin

from calibrant.core.compiling import announce_compilation

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise sums. The flags left out would remove NaN and infinity checks.
_FAST_FLAGS = frozenset({"contract", "reassoc", "nsz", "arcp"})
_DIGEST_LENGTH = 12

# Read while a module is being imported, so that a later edit cannot lend its digest to the old code.
_source_digests: dict[str, str] = {}


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, fast: bool = ..., allocates: bool = ..., inline: bool = ..., internal: bool = ..., spliced: bool = ...
) -> Callable[[Function], Function]: ...
def kernel(
    function: Function | None = None,
    /,
    *,
    fast: bool = False,
    allocates: bool = True,
    inline: bool = False,
    internal: bool = False,
    spliced: bool = False,
) -> Function | Callable[[Function], Function]:
    """Compile a function on its first call, cache it on disk, and release the GIL while it runs.

    On a method of a ``NamedTuple`` it also lets other kernels call that method, which is how one sampler
    serves many models. Arithmetic follows NumPy: division by zero gives infinity.

    Args:
        function: The function to compile.
        fast: Let the compiler reorder arithmetic, so that sums vectorise.
        allocates: False promises that the kernel creates no array and returns none. That removes reference
            counting, which otherwise dominates small kernels that take many arrays.
        inline: Always inline into callers, for scalar functions inside loops that should vectorise.
        internal: Only kernels can call it. Code to unpack Python's arguments can take longer to compile than it does.
        spliced: Compile it as part of its one caller. Each level of real calls optimises all below it again.
    """

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(
            function,
            nogil=True,
            error_model="numpy",
            fastmath=set(_FAST_FLAGS) if fast else False,
            forceinline=inline,
            inline="always" if spliced else "never",
            no_cpython_wrapper=internal,
            no_cfunc_wrapper=True,
            _nrt=allocates,
        )
        if isinstance(dispatcher, Dispatcher):  # NUMBA_DISABLE_JIT leaves a plain function
            _record_source(function)
            dispatcher._cache = _KernelCache(function)
            if internal:
                dispatcher.__class__ = _Internal
            if "." in function.__qualname__:
                _enable_method(function.__name__)
        return cast(Function, dispatcher)

    return decorate if function is None else decorate(function)


class _Internal(CPUDispatcher):  # type: ignore[misc]
    """A kernel with no entry from Python, where numba would jump to a null address."""

    def __call__(self, *arguments: object) -> None:
        raise TypeError(f"Only kernels can call {self.__name__}.")


def _record_source(function: Callable[..., Any]) -> None:
    if function.__module__ not in _source_digests:
        _source_digests[function.__module__] = _digest(Path(function.__code__.co_filename).read_bytes())


@functools.cache
def _enable_method(name: str) -> None:
    """Let kernels call this method on any named tuple that has it, and leave fields of the same name alone."""
    method_key = (types.BaseNamedTuple, name)

    class Call(templates.AbstractTemplate):  # type: ignore[misc]
        key = method_key

        def generic(self, arguments: Any, keywords: Any) -> Any:
            method = types.Dispatcher(getattr(self.this.instance_class, name))
            return method.get_call_type(self.context, (self.this, *arguments), keywords).as_method()

    @templates.infer_getattr
    class Lookup(templates.AttributeTemplate):  # type: ignore[misc]
        key = types.BaseNamedTuple

        def generic_resolve(self, kind: Any, attribute: str) -> Any:
            is_kernel = attribute == name and isinstance(getattr(kind.instance_class, name, None), Dispatcher)
            return types.BoundFunction(Call, kind) if is_kernel else None

    @lower_builtin(method_key, types.BaseNamedTuple, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compiled = getattr(signature.args[0].instance_class, name).overloads[tuple(signature.args)]
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """numba's disk cache, with one file per signature and state of the source.

    Separate files also keep processes that compile different signatures from overwriting each other.
    Without a writable folder, kernels are compiled afresh in each process.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = None
        with contextlib.suppress(OSError):
            # The public method first imports all that a compilation could need, which slows a short command.
            rtsys.initialize(context)
            compiled = self._open(signature)[0]._load_overload(signature, context)
        if compiled is None:
            context.refresh()
            announce_compilation()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            cache, stem, state = self._open(signature)
            for path in Path(cache.cache_path).glob(f"{stem}-*"):
                if not path.name.startswith(f"{stem}-{state}"):
                    path.unlink(missing_ok=True)
            cache.save_overload(signature, compiled)

    def _open(self, signature: Any) -> tuple[Any, str, str]:
        try:
            cache = caching.FunctionCache(self._function)
        except RuntimeError as error:
            raise OSError("no writable cache folder") from error
        classes = list(_tuple_classes(signature))
        variant = _digest(repr((sys.implementation.cache_tag, signature, classes)).encode())
        stem = f"{Path(self._function.__code__.co_filename).stem}.{self._function.__qualname__}-{variant}"
        state = _fingerprint({self._function.__module__, *(kind.__module__ for kind in classes)})
        cache._cache_file = caching.IndexDataCacheFile(cache.cache_path, f"{stem}-{state}", state)
        return cache, stem, state


def _tuple_classes(kinds: Any) -> Iterator[type]:
    for kind in kinds:
        if isinstance(kind, types.BaseNamedTuple):
            yield kind.instance_class
        if isinstance(kind, types.BaseTuple):
            yield from _tuple_classes(kind)


def _fingerprint(module_names: set[str]) -> str:
    """A digest of all that these modules, and those that they take kernels from, put into machine code."""
    parts, seen, waiting = [numba.__version__, np.__version__, _OWN_DIGEST], set(), set(module_names)
    while waiting:
        name = waiting.pop()
        seen.add(name)
        parts.append(f"{name}:{_source_digests.get(name)}")
        for label, value in list(vars(sys.modules[name]).items()):
            if (home := _home(value)) is not None and home not in seen:
                waiting.add(home)
            if not label.startswith("__") and (frozen := _frozen_value(value)) is not None:
                parts.append(f"{name}.{label}={frozen}")
    return _digest("\n".join(sorted(parts)).encode())


def _home(value: object) -> str | None:
    """The module behind a global that can bring compiled code with it."""
    if isinstance(value, Dispatcher):
        return str(value.py_func.__module__)
    if isinstance(value, _Intrinsic):
        _record_source(value._defn)
        return str(value._defn.__module__)
    if isinstance(value, type) and issubclass(value, tuple):
        return value.__module__
    if isinstance(value, ModuleType) and value.__name__ in _source_digests:
        return value.__name__
    return None


def _frozen_value(value: object) -> str | None:
    """The text of a global that numba would copy into a kernel as a constant."""
    if isinstance(value, int | float | str | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return _digest(value.tobytes()) if value.dtype != object else None
    if isinstance(value, tuple):
        return repr([_frozen_value(item) for item in value])
    if isinstance(value, type) and issubclass(value, tuple):
        return repr(getattr(value, "_fields", ()))
    return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


_OWN_DIGEST = _digest(Path(__file__).read_bytes())
