"""What the package needs to know of a back end, beyond what the C library tells it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._interop import dlpack
from .._interop.dlpack import Layout


class Queue:
    """A reference to a device's stream, which may be any library's.

    Attributes:
        handle: What the C library takes as the stream, in this thread.
        owner: The object that the user gave for it.
        lasts: Whether that object keeps it alive. Otherwise the user may destroy it once a call has
            returned.
    """

    __slots__ = ("handle", "lasts", "owner")

    def __init__(self, handle: int, owner: object = None, *, lasts: bool = True) -> None:
        """Use `as_queue` for a user's stream."""
        self.handle, self.owner, self.lasts = handle, owner, lasts

    @property
    def for_any_thread(self) -> "Queue":
        """A stream that is in order with this one, and has the same handle in every thread."""
        return self


DEFAULT = Queue(0)

# A framework is another library that works on a current stream, as PyTorch does. It is given as a
# function from a GPU's number to that stream, or to None while the library uses no GPU.
Framework = Callable[[int], Queue | None]


class Loan(NamedTuple):
    """Another library's array on a GPU.

    Attributes:
        number: Which of the back end's GPUs has it.
        owner: The object that keeps its memory alive.
        lender: The framework that owns it, if that reuses freed memory only in its stream's order.
        frameworks: Those with whose current streams work on it must be ordered.
        is_capsule: Whether `owner` is a DLPack capsule, and not the array itself.
    """

    number: int
    layout: Layout
    owner: object
    read_only: bool = False
    lender: Framework | None = None
    frameworks: tuple[Framework, ...] = ()
    is_capsule: bool = True


class Backend:
    """A kind of device. A subclass adds its own ways to exchange streams and arrays.

    Attributes:
        name: As in the C library's registry, and in a device's name.
        device_type: Its mulacc_device_type.
        dlpack_types: DLPack's codes for its memory. mulacc's own arrays have the first.
        frameworks: The libraries whose current streams and captures calls follow.
        dlpack_default_stream: How DLPack names its default stream.
    """

    frameworks: tuple[Framework, ...] = ()
    dlpack_default_stream: int | None = None

    def __init__(self, name: str, device_type: int, dlpack_types: tuple[int, ...]) -> None:
        """Describe one, for `registry.register`."""
        self.name, self.device_type, self.dlpack_types = name, device_type, dlpack_types

    def as_queue(self, stream: object) -> Queue:
        """Take a stream that is not mulacc's own."""
        if not isinstance(stream, int) or isinstance(stream, bool) or stream < 0:
            raise TypeError(f"stream is {stream!r}; it must be a {self.name} stream or its handle")
        return Queue(stream, stream, lasts=False) if stream else DEFAULT

    def has_interface(self, value: object) -> bool:
        """Say whether an object without DLPack is an array that `borrow` can take."""
        return False

    def borrow(self, name: str, value: Any, *, written: bool) -> Loan:  # noqa: ANN401
        """Take another library's array, and have that order the default stream after its work."""
        value = dlpack.exportable(name, value, written=written)
        try:
            capsule = value.__dlpack__(stream=self.dlpack_default_stream)
        except (BufferError, RuntimeError) as error:
            raise dlpack.not_lent(name, error) from None
        layout = dlpack.read(name, capsule)
        return Loan(value.__dlpack_device__()[1], layout, capsule, dlpack.is_immutable(value))
