"""Passes tensors between gral and NumPy, PyTorch or JAX, with no copy: demo.py LIBRARY numpy|torch|jax

PyTorch needs an NVIDIA GPU. JAX uses one if it has one.
"""

import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

from binding import Engine, Tensor


def share(engine: Engine, library: Any, ramp: Callable[[int], Any], address: Callable[[Any], int]) -> None:
    # Theirs to gral, through a view with an offset and strides.
    theirs = ramp(12).reshape(3, 4)
    ours = engine.from_dlpack(theirs[1:, ::2].T)
    assert ours.address() == address(theirs[1:])
    ours *= 10
    del ours
    assert theirs.tolist() == [[0, 1, 2, 3], [40, 5, 60, 7], [80, 9, 100, 11]]

    # gral's to them. The memory outlives gral's own tensor.
    product = engine.from_dlpack(theirs) @ engine.from_dlpack(theirs.T)
    result = library.from_dlpack(product)
    assert address(result) == product.address()
    product.__dlpack__(max_version=(1, 0))  # A capsule that no one takes cleans up after itself.
    del product
    engine.from_dlpack(theirs * 0) @ engine.from_dlpack(theirs.T)  # This would reuse the memory, were it free.
    assert result.tolist() == (theirs @ theirs.T).tolist()
    print(result)


class Legacy:
    """Shows an array as a library from before DLPack 1.0 would."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, stream: int | None = None) -> Any:
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


def is_read_only(tensor: Tensor) -> bool:
    try:
        tensor *= 1
    except BufferError as error:
        return "read-only" in str(error)
    return False


def with_numpy(path: str) -> None:
    numpy, engine = importlib.import_module("numpy"), Engine(path, "cpu")
    share(engine, numpy, lambda count: numpy.arange(count, dtype=numpy.float32), lambda array: int(array.ctypes.data))

    # An imported array lives as long as gral holds it, and no longer.
    array = numpy.ones(4, dtype=numpy.float32)
    array.flags.writeable = False
    alive, ours = weakref.ref(array), engine.from_dlpack(array)
    del array
    assert alive() is not None
    assert not numpy.from_dlpack(ours).flags.writeable
    del ours
    assert alive() is None

    # The legacy capsule, both ways.
    array = numpy.arange(4, dtype=numpy.float32)
    alive, ours = weakref.ref(array), engine.from_dlpack(Legacy(array[1::2]))
    back = numpy.from_dlpack(Legacy(ours))
    assert is_read_only(ours) and back.tolist() == [1, 3] and numpy.shares_memory(array, back)
    ours.__dlpack__()
    del array, ours
    assert alive() is not None
    del back
    assert alive() is None


def with_torch(path: str) -> None:
    torch, engine = importlib.import_module("torch"), Engine(path, "cuda")
    share(engine, torch, lambda count: torch.arange(float(count), device="cuda"), lambda tensor: int(tensor.data_ptr()))

    # Three streams, each with long work ahead of it, and no wait on the host until the end.
    producer, consumer, size = torch.cuda.Stream(), torch.cuda.Stream(), 4096
    with torch.cuda.stream(producer):
        ones = torch.zeros(size, size, device="cuda")
        for _ in range(256):
            ones += 1 / 256
        ours = engine.from_dlpack(ones)
    product = ours @ ours
    with torch.cuda.stream(consumer):
        assert bool((torch.from_dlpack(product) == size).all())
    print("the streams were ordered")


def with_jax(path: str) -> None:
    jax = importlib.import_module("jax")
    on_gpu = jax.default_backend() == "gpu"
    jnp, engine = jax.numpy, Engine(path, "cuda" if on_gpu else "cpu")

    # JAX gives and takes only the legacy capsule, and its arrays must never change.
    theirs = jnp.arange(12.0).reshape(3, 4)
    ours = engine.from_dlpack(theirs)
    assert ours.address() == theirs.unsafe_buffer_pointer() and is_read_only(ours)
    product = ours @ engine.from_dlpack(theirs.T)
    result = jnp.from_dlpack(product)
    assert result.unsafe_buffer_pointer() == product.address()
    del product
    engine.from_dlpack(theirs * 0) @ engine.from_dlpack(theirs.T)  # This would reuse the memory, were it free.
    assert result.tolist() == [[14, 38, 62], [38, 126, 214], [62, 214, 366]]
    print(result, "on", result.device)

    # Each side has long work ahead of the other's.
    size = 4096 if on_gpu else 256
    ones = jnp.zeros((size, size))
    for _ in range(256):
        ones += 1 / 256
    ours = engine.from_dlpack(ones)
    assert bool((jnp.from_dlpack(ours @ ours) == size).all())
    print("the streams were ordered")


if __name__ == "__main__":
    demos = {"numpy": with_numpy, "torch": with_torch, "jax": with_jax}
    if len(sys.argv) != 3 or sys.argv[2] not in demos:
        sys.exit(__doc__)
    demos[sys.argv[2]](sys.argv[1])
