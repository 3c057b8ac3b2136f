"""upmi/upmi.h, for ctypes, which lets other threads run during every call."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

from ._errors import Status, error_for

NO_TIMEOUT = (1 << 63) - 1
DEFAULT_TIMEOUT = -(1 << 63)


class Failure(ctypes.Structure):
    _fields_ = [("status", c_int), ("text", c_char * 2044)]


class Options(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("methods", c_char_p),
        ("timeout_ms", c_int64),
        ("trace", c_void_p),
        ("trace_context", c_void_p),
    ]


class Locality(ctypes.Structure):
    _fields_ = [
        ("node", c_int),
        ("node_count", c_int),
        ("local_rank", c_int),
        ("local_size", c_int),
        ("local_ranks", POINTER(c_int)),
        ("node_of_rank", POINTER(c_int)),
    ]


# A wheel holds the library itself, and Meson installs a link to it.
c = ctypes.CDLL(str(Path(__file__).with_name("libupmi.so")))


def _declare(name: str, result: type | None, *arguments: type) -> None:
    function = getattr(c, name)
    function.restype = result
    function.argtypes = arguments


def _declare_fallible(name: str, *arguments: type) -> None:
    _declare(name, c_int, *arguments, POINTER(Failure))


_copy = POINTER(c_void_p), POINTER(c_size_t)
_declare_fallible("upmi_init", POINTER(Options), POINTER(c_void_p))
_declare_fallible("upmi_finalize", c_void_p)
_declare_fallible("upmi_put", c_void_p, c_char_p, c_char_p, c_size_t)
_declare_fallible("upmi_barrier", c_void_p)
_declare_fallible("upmi_get", c_void_p, c_int, c_char_p, *_copy)
_declare_fallible("upmi_allgatherv", c_void_p, c_char_p, c_size_t, *_copy)
_declare_fallible("upmi_broadcastv", c_void_p, c_int, c_char_p, c_size_t, *_copy)
_declare_fallible("upmi_get_locality", c_void_p, POINTER(POINTER(Locality)))
_declare_fallible("upmi_ibarrier", c_void_p, POINTER(c_void_p))
_declare_fallible("upmi_iallgather", c_void_p, c_char_p, c_size_t, POINTER(c_void_p))
_declare_fallible("upmi_request_test", c_void_p, POINTER(c_int))
_declare_fallible("upmi_request_wait", c_void_p)
_declare_fallible("upmi_request_value", c_void_p, c_int, *_copy)
_declare("upmi_request_fd", c_int, c_void_p)
_declare("upmi_request_free", None, c_void_p)
_declare("upmi_destroy", None, c_void_p)
_declare("upmi_abort", None, c_void_p, c_int, c_char_p)
_declare("upmi_rank", c_int, c_void_p)
_declare("upmi_size", c_int, c_void_p)
_declare("upmi_job_name", c_char_p, c_void_p)
_declare("upmi_method", c_char_p, c_void_p)
_declare("upmi_free", None, c_void_p)
_declare("upmi_version", c_char_p)


def text_of(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def release() -> str:
    return text_of(c.upmi_version())


def call(name: str, *arguments: object) -> None:
    """Call a function that returns a status, and raise if it fails."""
    failure = Failure()
    if getattr(c, name)(*arguments, failure) != 0:
        raise error_for(Status(failure.status), text_of(failure.text))


def call_for_values(name: str, count: int, *arguments: object) -> list[bytes]:
    """The same, for one that returns `count` values end to end in a copy, and their sizes."""
    copy, sizes = c_void_p(), (c_size_t * count)()
    call(name, *arguments, ctypes.byref(copy), sizes)
    try:
        values, address = [], copy.value or 0
        for size in sizes:
            values.append(ctypes.string_at(address, size))
            address += size
        return values
    finally:
        c.upmi_free(copy)


def values_of_request(request: c_void_p, count: int) -> list[bytes]:
    """What each of `count` ranks gave to an allgather that has completed."""
    values, address, size = [], c_void_p(), c_size_t()
    for rank in range(count):
        call("upmi_request_value", request, rank, ctypes.byref(address), ctypes.byref(size))
        values.append(ctypes.string_at(address, size.value))
    return values
