"""Classifies a function by what it may do with the arrays that it is given, for `bind`'s tracer."""

import collections
import contextvars
import enum
import functools
import itertools
import operator
import types
from typing import Any, NamedTuple


class Access(enum.Enum):
    """What a function does with its arrays.

    Compiled code cannot be traced, so it counts as `READS` unless it is known to do less.
    """

    PYTHON = enum.auto()  # Its own instructions are traced.
    MULACC = enum.auto()  # It is one of this package's, and records its own steps.
    PASSES = enum.auto()  # It stores or returns its arguments, or looks at their shapes.
    ITERATES = enum.auto()  # It gives their items, or passes those to a function.
    SHAPE_ONLY = enum.auto()  # It takes only the shape and type of its first argument.
    VIEWS = enum.auto()  # It gives views of its first argument, or else copies.
    VIEWS_OF_ANY = enum.auto()  # It gives views of any of its arguments, or else copies.
    READS = enum.auto()  # It may read their elements.


ARRAY_LIBRARIES = ("numpy", "torch", "cupy", "jax", "jaxlib", "scipy")

# These are the functions and methods of those libraries that do less than read, by name.
_NAMES = {
    Access.PASSES: """
        shape ndim size result_type can_cast shares_memory may_share_memory iscomplexobj isrealobj
        isscalar iterable isfortran byte_bounds setflags dim numel nelement stride storage_offset
        element_size data_ptr get_device is_contiguous is_complex is_floating_point is_tensor
        is_conj is_neg is_pinned record_stream apply __len__ __dlpack_device__""",
    Access.SHAPE_ONLY: """
        empty_like zeros_like ones_like full_like rand_like randn_like
        new_empty new_zeros new_ones new_full new_tensor""",
    Access.VIEWS: """
        view reshape ravel flatten unflatten squeeze unsqueeze expand_dims transpose swapaxes t
        swapdims permute permute_dims matrix_transpose moveaxis movedim rollaxis flip fliplr flipud
        rot90 broadcast_to expand diagonal narrow select unfold as_strided sliding_window_view split
        array_split hsplit vsplit dsplit tensor_split chunk unbind unstack real imag conj
        view_as_real view_as_complex array asarray asanyarray ascontiguousarray asfortranarray
        asmatrix require astype to float half bfloat16 cpu cuda contiguous detach numpy from_numpy
        as_tensor from_dlpack frombuffer __getitem__""",
    Access.VIEWS_OF_ANY: """
        ndarray atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_tensors
        view_as reshape_as expand_as""",
}
_BY_NAME = {name: access for access, names in _NAMES.items() for name in names.split()}

# These are the ones in Python's standard library, by identity.
_STANDARD: dict[Access, tuple[object, ...]] = {
    Access.PASSES: (
        *(len, id, type, isinstance, callable, hasattr, getattr, setattr, next, slice, super),
        *(dict, eval, exec, functools.partial, types.SimpleNamespace, itertools.repeat),
        *(object.__setattr__, contextvars.Context.run, contextvars.ContextVar.set),
    ),
    Access.ITERATES: (
        *(list, tuple, iter, reversed, enumerate, zip, map, tuple.__new__, functools.reduce),
        *(collections.deque, itertools.chain, itertools.cycle, itertools.islice),
        *(itertools.pairwise, itertools.product, itertools.starmap, itertools.zip_longest),
    ),
    Access.VIEWS: (memoryview, operator.getitem),
}
_BY_IDENTITY = {id(callee): access for access, callees in _STANDARD.items() for callee in callees}
_CONTAINERS = (list, dict, collections.deque, itertools.chain, types.GeneratorType)
_CONTAINER_METHODS = dict.fromkeys(("index", "count", "remove", "sort"), Access.READS)
_CONTAINER_METHODS |= dict.fromkeys(("extend", "extendleft", "from_iterable"), Access.ITERATES)
_CACHED = type(functools.cache(print))
# These functions of mulacc make recordings of their own, in which their arguments are checked.
_RECORDERS = ("bind", "capture", "query", "choose_conv_method")


class CallSite(NamedTuple):
    """A call that is about to run. Its arguments include a method's object and a partial's own."""

    access: Access
    name: str
    arguments: list[Any]


def package_of(value: object) -> str:
    """Return the top-level package that defines a function or a class."""
    return str(getattr(value, "__module__", None)).partition(".")[0]


def is_python(callee: object) -> bool:
    """Whether calling `callee` runs Python code."""
    if isinstance(callee, type):
        entries = [getattr(callee, name) for name in ("__new__", "__init__")]
    else:
        entries = [callee, type(callee).__call__]
    return any(isinstance(entry, types.FunctionType) for entry in entries)


def _is_dispatcher(callee: object) -> bool:
    """Whether `callee` is a function of scipy.fft, which only passes its arguments to a backend."""
    return package_of(type(callee)) == "uarray"


def classify(callee: Any, arguments: list[Any]) -> CallSite:  # noqa: ANN401
    """Return what is known of `callee(*arguments)`."""
    if isinstance(callee, functools.partial):
        return classify(callee.func, [*callee.args, *arguments, *callee.keywords.values()])
    if isinstance(callee, types.MethodType):
        return classify(callee.__func__, [callee.__self__, *arguments])
    owner = getattr(callee, "__objclass__", None)
    if isinstance(callee, types.BuiltinMethodType | types.MethodWrapperType):
        bound: Any = callee.__self__
        if isinstance(bound, type):
            owner = bound
        elif bound is not None and not isinstance(bound, types.ModuleType):
            owner, arguments = type(bound), [bound, *arguments]
    name = getattr(callee, "__name__", None) or type(callee).__name__
    packages = [package_of(callee), *map(package_of, getattr(owner, "__mro__", ()))]
    library = next((x for x in packages if x in (*ARRAY_LIBRARIES, "mulacc")), None)

    if id(callee) in _BY_IDENTITY:
        access = _BY_IDENTITY[id(callee)]
    elif library == "mulacc":
        access = Access.PASSES if name in _RECORDERS else Access.MULACC
    elif library and name in _BY_NAME:
        access = _BY_NAME[name]
    elif is_python(callee) or isinstance(callee, _CACHED) or _is_dispatcher(callee):
        access = Access.PYTHON
    elif isinstance(owner, type) and issubclass(owner, _CONTAINERS):
        access = _CONTAINER_METHODS.get(name, Access.PASSES)
    else:
        access = Access.READS
    prefix = owner.__name__ if isinstance(owner, type) else library
    return CallSite(access, f"{prefix}.{name}()" if prefix else f"{name}()", arguments)
