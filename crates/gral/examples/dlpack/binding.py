"""The Python side of the example library: DLPack's capsules, over ctypes."""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_char_p, c_float, c_int, c_ssize_t, c_void_p, py_object
from typing import Any, Self

# A capsule's name, by whether it holds the legacy struct. It keeps a pointer to that, so these must outlive it.
FRESH = {False: b"dltensor_versioned", True: b"dltensor"}
USED = {False: b"used_dltensor_versioned", True: b"used_dltensor"}

Destructor = ctypes.CFUNCTYPE(None, c_void_p)


def declare(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, parameters
    return function


# These take a capsule by its address, since a destructor must not revive the object that it is given.
capsule_is_valid = declare(ctypes.pythonapi, "PyCapsule_IsValid", c_int, c_void_p, c_char_p)
capsule_pointer = declare(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)
capsule_rename = declare(ctypes.pythonapi, "PyCapsule_SetName", c_int, py_object, c_char_p)
capsule_new = declare(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, Destructor)


class Engine:
    """One of gral's devices, for the rest of the process."""

    def __init__(self, path: str, device: str) -> None:
        library = ctypes.CDLL(path)
        self.last_error = declare(library, "last_error", c_char_p)
        self.import_tensor = declare(library, "tensor_import", c_void_p, c_void_p, c_void_p, c_bool)
        self.export = declare(library, "tensor_export", c_void_p, c_void_p, c_void_p, c_ssize_t, c_bool)
        self.cancel = declare(library, "export_cancel", None, c_void_p, c_bool)
        self.free = declare(library, "tensor_free", None, c_void_p)
        self.address = declare(library, "tensor_address", c_void_p, c_void_p)
        self.scale = declare(library, "tensor_scale", c_bool, c_void_p, c_void_p, c_float)
        self.matmul = declare(library, "tensor_matmul", c_void_p, c_void_p, c_void_p, c_void_p)
        self.destructor = Destructor(self.destroy_capsule)

        facts = (c_ssize_t * 3)()
        self.handle = self.check(declare(library, "engine_open", c_void_p, c_char_p, c_void_p)(device.encode(), facts))
        self.device: tuple[int, int] = (facts[0], facts[1])
        self.stream: int | None = None if facts[2] == -1 else facts[2]

    def check(self, result: int | None) -> int:
        if not result:
            raise BufferError(self.last_error().decode())
        return result

    def destroy_capsule(self, capsule: int) -> None:
        for legacy, name in FRESH.items():
            if capsule_is_valid(capsule, name):
                self.cancel(capsule_pointer(capsule, name), legacy)

    def from_dlpack(self, array: Any) -> Tensor:
        """Shares another library's array. Its producer orders its work ahead of gral's stream."""
        try:
            capsule = array.__dlpack__(stream=self.stream, max_version=(1, 0))
        except TypeError:
            # A producer from before DLPack 1.0 knows no `max_version`.
            capsule = array.__dlpack__(stream=self.stream)
        legacy = bool(capsule_is_valid(id(capsule), FRESH[True]))
        handle = self.check(self.import_tensor(self.handle, capsule_pointer(id(capsule), FRESH[legacy]), legacy))
        capsule_rename(capsule, USED[legacy])
        return Tensor(self, handle)


class Tensor:
    """A tensor of gral's, which any library's `from_dlpack` takes."""

    def __init__(self, engine: Engine, handle: int) -> None:
        self.engine, self.handle = engine, handle

    def __del__(self) -> None:
        self.engine.free(self.handle)

    def __imul__(self, factor: float) -> Self:
        self.engine.check(self.engine.scale(self.engine.handle, self.handle, factor))
        return self

    def __matmul__(self, other: Tensor) -> Tensor:
        return Tensor(self.engine, self.engine.check(self.engine.matmul(self.engine.handle, self.handle, other.handle)))

    def address(self) -> int:
        return int(self.engine.address(self.handle) or 0)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.engine.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.engine.device):
            raise BufferError("a tensor is only shared with no copy, and on the same device")
        legacy = max_version is None or max_version[0] < 1
        if stream is None:
            # On a GPU that means the default stream, whose handle is null.
            stream = -1 if self.engine.stream is None else 0
        managed = self.engine.check(self.engine.export(self.engine.handle, self.handle, stream, legacy))
        return capsule_new(managed, FRESH[legacy], self.engine.destructor)
