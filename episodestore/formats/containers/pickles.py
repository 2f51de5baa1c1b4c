"""An unpickler that builds plain data and NumPy arrays, and never imports or runs what a file names."""

import collections
import fnmatch
import math
import pickle
import re
import struct
from collections.abc import Callable, Collection, Mapping, Sized
from typing import IO, Any, ClassVar, TypeVar

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.errors import FormatError

Data = TypeVar("Data", bound=Sized)
#: Whatever a pickle holds. It is checked where it is used.
Unpickled = Any

_DTYPES = re.compile(r"b1|[iu][1248]|f[248]|c(8|16)|O[48]|[SU]\d{1,8}")
_BLOCK = 1 << 24
_MAX_TUPLES = 4096  # Hashing nested tuples recurses in C, with no limit of its own.
_NDARRAY = object()  # The real class can be called with a buffer, which makes pointers out of bytes.
_TUPLES = b"t\x85\x86\x87"
_REFUSED = b"\x82\x83\x84\x97P"  # The extension registry, out-of-band buffers and persistent ids as text.


class Inert:
    """Stands in for an object: its class's dotted `name`, the `args` it was made with, and its `state`.

    The state of an ordinary object is the dict of its attributes. A subclass of list has `items`, and one of dict
    `entries`. `was_called` tells the result of a function from a named tuple.
    """

    name = ""
    args: tuple[Unpickled, ...] = ()
    state: Unpickled = None
    items: list[Unpickled]
    entries: dict[Unpickled, Unpickled]
    was_called = False

    def __new__(cls, *args: object, **_: object) -> "Inert":
        made = super().__new__(cls)
        made.args = args
        made.items = []
        made.entries = {}
        return made

    def __init__(self, *_: object) -> None:
        self.was_called = True

    def append(self, item: object) -> None:
        self.items.append(item)

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def __repr__(self) -> str:
        return f"<{self.name}>"


def load(
    file: IO[bytes],
    *,
    inert: Collection[str] = (),
    where: str = "the pickle",
    builders: Mapping[str, Callable[..., object]] | None = None,
    persistent: Callable[[Unpickled], object] | None = None,
) -> Unpickled:
    """Return the next pickle in `file`, or raise FormatError.

    Globals whose dotted name matches a pattern in `inert`, such as "gymnasium.spaces.*", become `Inert`.
    `builders` are called in place of the globals that they name, and `persistent` for data that lies outside.
    Memory stays within a small multiple of the bytes read, whatever sizes the file claims.
    """
    try:
        unpickler = _Unpickler(file, inert, persistent)
        unpickler.known.update(builders or {})
        return unpickler.load()
    except FormatError as error:
        raise FormatError(f"{where}: {error}") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # pickle documents no closed set of errors for bad input.
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise FormatError(f"{where} is damaged or is not a pickle ({cause}); get it again") from error


class _Input:
    """A file that allocates only for bytes that are there, and a budget for copies of them."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.budget = 1 << 20

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0:
            parts.append(self.file.read(min(size, _BLOCK)))
            if not parts[-1]:
                raise EOFError("the file ends early")
            size -= len(parts[-1])
            self.budget += 4 * len(parts[-1])
        return b"".join(parts)

    def readline(self) -> bytes:
        return self.file.readline(_BLOCK)

    def spend(self, data: Data) -> Data:
        """Return the data, whose copy is charged to the budget."""
        self.budget -= len(data)
        if self.budget < 0:
            raise ValueError("it builds far more data than it holds")
        return data


_PythonUnpickler = pickle._Unpickler  # noqa: SLF001 (pickle gives it no public name)


class _Unpickler(_PythonUnpickler):
    """The pure-Python unpickler, because the C one gives no say over BUILD or over its allocations."""

    stack: list[Unpickled]
    read: Callable[[int], bytes]
    dispatch: ClassVar[dict[int, Callable[..., None]]] = {
        code: step for code, step in _PythonUnpickler.dispatch.items() if code not in _REFUSED
    }

    def __init__(
        self, file: IO[bytes], inert: Collection[str], persistent: Callable[[Unpickled], object] | None
    ) -> None:
        self.input = _Input(file)
        super().__init__(self.input, encoding="latin1")
        self.inert = inert
        self.persistent = persistent
        self.unbuilt: dict[int, Array] = {}  # By id: the arrays that wait for their data.
        self.nested: dict[int, tuple[int, object]] = {}  # By id: the tuples within a tuple, and itself to keep the id.
        spend = self.input.spend
        self.known: dict[str, object] = {
            "numpy.ndarray": _NDARRAY,
            "numpy.dtype": _dtype,
            "numpy.core.multiarray._reconstruct": self._array,
            "numpy.core.multiarray.scalar": lambda dtype, data: self._view(data, dtype, (), "C")[()],
            "numpy.core.numeric._frombuffer": self._view,
            "_codecs.encode": lambda text, _: str.encode(spend(text), "latin1"),
            "builtins.bytes": lambda: b"",
            "builtins.bytearray": lambda data=b"": bytearray(spend(data)),
            "builtins.complex": lambda real, imaginary: complex(real, imaginary),
            "builtins.set": lambda items=(): set(spend(items)),
            "builtins.frozenset": lambda items=(): frozenset(spend(items)),
            "collections.OrderedDict": lambda items=(): collections.OrderedDict(spend(items)),
            "collections.deque": lambda items=(), most=None: collections.deque(spend(items), most),
            "collections.defaultdict": lambda *_: {},
            "copyreg._reconstructor": _reconstructed,
            "jax._src.array._reconstruct_array": self._jax_array,
        }

    def find_class(self, module: str, name: str) -> object:
        module = module.replace("numpy._core.", "numpy.core.").replace("__builtin__", "builtins")
        module = module.replace("copy_reg", "copyreg")
        dotted = f"{module}.{name}"
        if dotted not in self.known:
            if not any(fnmatch.fnmatchcase(dotted, pattern) for pattern in self.inert):
                raise FormatError(
                    f"it needs {dotted[:200]!r}, and loading that could run code; "
                    "save the data again as plain NumPy arrays"
                )
            self.known[dotted] = type("Inert", (Inert,), {"name": dotted})
        return self.known[dotted]

    def persistent_load(self, identity: Unpickled) -> object:
        if self.persistent is None:
            raise ValueError("it refers to data outside itself")
        return self.persistent(identity)

    def _jax_array(self, _: object, __: object, state: Unpickled, *___: object) -> Array:
        array = np.empty(0, np.int8)
        self._fill(array, *state[-4:])
        return array

    def _joblib_array(self, about: Unpickled) -> Unpickled:
        """Return an array that joblib wrote after the object that describes it."""
        if about["dtype"].hasobject:
            return _Unpickler(self.input.file, self.inert, None).load()
        if about.get("numpy_array_alignment_bytes"):
            self.input.read(self.input.read(1)[0])
        data = self.input.read(math.prod(about["shape"]) * about["dtype"].itemsize)
        return self._view(data, about["dtype"], about["shape"], about["order"])

    def _array(self, *_: object) -> Array:
        array = np.empty(0, np.int8)
        self.unbuilt[id(array)] = array
        return array

    def _view(self, data: object, dtype: object, shape: Unpickled, order: str, axes: Unpickled = None) -> Array:
        if isinstance(data, str):  # Python 2 wrote bytes as text.
            data = data.encode("latin1")
        if not isinstance(data, bytes | bytearray | memoryview) or not isinstance(dtype, np.dtype):
            raise ValueError("an array's data must be bytes, with a dtype")
        self.input.spend(data)
        flat = np.frombuffer(data, dtype) if dtype.itemsize else np.zeros(1, dtype)  # Refuses objects.
        if order == "K":
            return flat.reshape(shape).transpose(axes)
        return flat.reshape(shape, order="F" if order == "F" else "C")

    def build(self) -> None:
        """Take the place of BUILD, which sets the state of the object on the stack."""
        state = self.stack.pop()
        target = self.stack[-1]
        if isinstance(target, Inert) and target.name.endswith("numpy_pickle.NumpyArrayWrapper"):
            self.stack[-1] = self._joblib_array(state)
        elif isinstance(target, Inert):
            target.state = state
        elif isinstance(target, np.dtype):
            # Only the byte order is taken: the other entries could claim that bytes are pointers.
            trusted = np.dtype(target.str).newbyteorder(state[1]).__reduce__()[2]
            target.__setstate__(trusted)  # type: ignore[attr-defined]
        elif isinstance(target, collections.OrderedDict):
            return  # Its attributes, such as a state dict's metadata, are no entries.
        elif self.unbuilt.pop(id(target), None) is not None:
            self._fill(target, *state[-4:])
        else:
            raise ValueError(f"it sets the state of a {type(target).__name__}")

    def _fill(self, array: Array, shape: Unpickled, dtype: object, fortran: object, data: Unpickled) -> None:
        is_shape = type(shape) is tuple and len(shape) <= 32 and all(type(edge) is int and edge >= 0 for edge in shape)
        if not is_shape or not isinstance(dtype, np.dtype) or max(shape, default=0) >= 1 << 40:
            raise ValueError("an array's shape or dtype makes no sense")
        data = data.encode("latin1") if isinstance(data, str) else data
        container = list if dtype.hasobject else bytes
        item_size = 1 if dtype.hasobject else dtype.itemsize
        # NumPy trusts the length of an object array's list.
        if type(data) is not container or not item_size or len(data) != math.prod(shape) * item_size:
            raise ValueError(f"an array of shape {shape} does not match its data")
        state: Unpickled = (1, shape, np.dtype(dtype.str), bool(fortran), self.input.spend(data))
        array.__setstate__(state)

    def read_bytearray(self) -> None:
        """Take the place of BYTEARRAY8, which would allocate whatever size the file claims."""
        self.stack.append(bytearray(self.read(*struct.unpack("<Q", self.read(8)))))

    def count_tuples(self) -> None:
        made = self.stack[-1]
        count = sum(self.nested.get(id(item), (1,))[0] for item in made if type(item) is tuple)
        if count > _MAX_TUPLES:
            raise ValueError("its tuples nest too deeply")
        if count:
            self.nested[id(made)] = (count + 1, made)


def _reconstructed(cls: object, _: object, content: Unpickled) -> Inert:
    """Make an object as the oldest protocols do. `content` is that of a tuple, list or dict that its class extends."""
    if not (isinstance(cls, type) and issubclass(cls, Inert)):
        raise ValueError("it makes an object of something that is no class")
    made = cls.__new__(cls, *(content if isinstance(content, tuple) else ()))
    made.items = content if isinstance(content, list) else []
    made.entries = content if isinstance(content, dict) else {}
    return made


def _dtype(code: object, *_: object) -> Dtype:
    if not isinstance(code, str) or not _DTYPES.fullmatch(code):
        raise FormatError("it holds an array of records or dates; save each column as an array of numbers")
    return np.dtype("O" if code[0] == "O" else code, False, True)  # A copy, since BUILD changes it.


def _counted(step: Callable[[_Unpickler], None]) -> Callable[[_Unpickler], None]:
    def run(unpickler: _Unpickler) -> None:
        step(unpickler)
        unpickler.count_tuples()

    return run


_Unpickler.dispatch.update({code: _counted(_Unpickler.dispatch[code]) for code in _TUPLES})
_Unpickler.dispatch.update({ord(pickle.BUILD): _Unpickler.build, ord(pickle.BYTEARRAY8): _Unpickler.read_bytearray})
