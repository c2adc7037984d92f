"""What a function may do with the arrays that it is given, as far as `bind` needs to know."""

import collections
import contextvars
import enum
import functools
import itertools
import operator
import types
from typing import Any, NamedTuple


class Kind(enum.Enum):
    """Compiled code cannot be watched, so it `READS` unless it is known to do less."""

    PYTHON = enum.auto()  # Its own instructions are watched.
    MULACC = enum.auto()
    PASSES = enum.auto()  # It stores or returns its arguments, or looks at their shapes.
    ITERATES = enum.auto()  # It gives their items, or passes those to a function.
    IMITATES = enum.auto()  # It takes only the shape and type of its first argument.
    VIEWS = enum.auto()  # It gives views of its first argument, or else copies.
    VIEWS_ANY = enum.auto()  # Likewise, of any argument.
    READS = enum.auto()


ARRAY_LIBRARIES = ("numpy", "torch", "cupy", "jax", "jaxlib", "scipy")

_NAMES = {
    Kind.PASSES: """
        shape ndim size result_type can_cast shares_memory may_share_memory iscomplexobj isrealobj
        isscalar iterable isfortran byte_bounds setflags dim numel nelement stride storage_offset
        element_size data_ptr get_device is_contiguous is_complex is_floating_point is_tensor
        is_conj is_neg is_pinned record_stream apply __len__ __dlpack_device__""",
    Kind.IMITATES: """
        empty_like zeros_like ones_like full_like rand_like randn_like
        new_empty new_zeros new_ones new_full new_tensor""",
    Kind.VIEWS: """
        view reshape ravel flatten unflatten squeeze unsqueeze expand_dims transpose swapaxes t
        swapdims permute permute_dims matrix_transpose moveaxis movedim rollaxis flip fliplr flipud
        rot90 broadcast_to expand diagonal narrow select unfold as_strided sliding_window_view split
        array_split hsplit vsplit dsplit tensor_split chunk unbind unstack real imag conj
        view_as_real view_as_complex array asarray asanyarray ascontiguousarray asfortranarray
        asmatrix require astype to float half bfloat16 cpu cuda contiguous detach numpy from_numpy
        as_tensor from_dlpack frombuffer __getitem__""",
    Kind.VIEWS_ANY: """
        ndarray atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_tensors
        view_as reshape_as expand_as""",
}
_BY_NAME = {name: kind for kind, names in _NAMES.items() for name in names.split()}

_STANDARD: dict[Kind, tuple[object, ...]] = {
    Kind.PASSES: (
        *(len, id, type, isinstance, callable, hasattr, getattr, setattr, next, slice, super),
        *(dict, eval, exec, functools.partial, types.SimpleNamespace, itertools.repeat),
        *(object.__setattr__, contextvars.Context.run, contextvars.ContextVar.set),
    ),
    Kind.ITERATES: (
        *(list, tuple, iter, reversed, enumerate, zip, map, tuple.__new__, functools.reduce),
        *(collections.deque, itertools.chain, itertools.cycle, itertools.islice),
        *(itertools.pairwise, itertools.product, itertools.starmap, itertools.zip_longest),
    ),
    Kind.VIEWS: (memoryview, operator.getitem),
}
_BY_IDENTITY = {id(callee): kind for kind, callees in _STANDARD.items() for callee in callees}
_CONTAINERS = (list, dict, collections.deque, itertools.chain, types.GeneratorType)
_CONTAINER_METHODS = dict.fromkeys(("index", "count", "remove", "sort"), Kind.READS)
_CONTAINER_METHODS |= dict.fromkeys(("extend", "extendleft", "from_iterable"), Kind.ITERATES)
_CACHED = type(functools.cache(print))
# These make recordings of their own.
_RECORDERS = ("bind", "capture", "query", "choose_conv_method")


class Call(NamedTuple):
    """A call, with the object of a method and the arguments of a partial among its own."""

    kind: Kind
    name: str
    arguments: list[Any]


def package_of(value: object) -> str:
    """Return the top-level package that defines a function or a class."""
    return str(getattr(value, "__module__", None)).partition(".")[0]


def is_python(callee: object) -> bool:
    """Whether calling it runs Python code."""
    if isinstance(callee, type):
        entries = [getattr(callee, name) for name in ("__new__", "__init__")]
    else:
        entries = [callee, type(callee).__call__]
    return any(isinstance(entry, types.FunctionType) for entry in entries)


def _is_dispatcher(callee: object) -> bool:
    """Whether it is a function of scipy.fft, which only passes its arguments to a backend."""
    return package_of(type(callee)) == "uarray"


def classify(callee: Any, arguments: list[Any]) -> Call:  # noqa: ANN401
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
        kind = _BY_IDENTITY[id(callee)]
    elif library == "mulacc":
        kind = Kind.PASSES if name in _RECORDERS else Kind.MULACC
    elif library and name in _BY_NAME:
        kind = _BY_NAME[name]
    elif is_python(callee) or isinstance(callee, _CACHED) or _is_dispatcher(callee):
        kind = Kind.PYTHON
    elif isinstance(owner, type) and issubclass(owner, _CONTAINERS):
        kind = _CONTAINER_METHODS.get(name, Kind.PASSES)
    else:
        kind = Kind.READS
    prefix = owner.__name__ if isinstance(owner, type) else library
    return Call(kind, f"{prefix}.{name}()" if prefix else f"{name}()", arguments)
