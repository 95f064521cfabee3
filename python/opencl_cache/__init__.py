"""Caches the OpenCL programs that this process builds, and keeps driver crashes away from it."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

__all__ = ["TooLateError", "enable"]

_FOLDER = Path(__file__).resolve().parent
_IS_WINDOWS = sys.platform == "win32"
_TOOL = _FOLDER / ("opencl-cache.exe" if _IS_WINDOWS else "opencl-cache")
_LAYER = _FOLDER / ("opencl_cache_layer.dll" if _IS_WINDOWS else "libopencl_cache_layer.so")
_OF_ARGUMENTS = {"OPENCL_CACHE_DIR", "OPENCL_CACHE_LAYER_NAMESPACE", "OPENCL_CACHE_LAYER_LOG"}


class TooLateError(RuntimeError):
    """The process has used OpenCL already, so its loader takes no further layer."""


def enable(
    *,
    dir: str | os.PathLike[str] | None = None,
    namespace: str | None = None,
    verbose: bool = False,
) -> None:
    """Gives this process, and those that it starts, the cache and a worker.

    Call it before the first use of OpenCL. Importing PyOpenCL or OpenCV is no such use. If the
    process has the cache already, only the arguments count, and only before that first use.

    Args:
        dir: The cache's folder, instead of `OPENCL_CACHE_DIR` or the default.
        namespace: A part of the folder for this program alone.
        verbose: Whether to print each hit, and each miss with its reason, on standard error.

    Raises:
        TooLateError: OpenCL has been used already.
        RuntimeError: This system has no OpenCL layers, as macOS.
    """
    options = {"--dir": dir, "--namespace": namespace}
    arguments = [f"{name}={os.fspath(value)}" for name, value in options.items() if value]
    variables = _variables(arguments + ["-vv"] * verbose)
    layers = os.environ.get("OPENCL_LAYERS", "").split(os.pathsep)
    if any(Path(layer).name == _LAYER.name for layer in layers):
        # That layer may be of another release, so it keeps its own worker.
        os.environ.update({name: variables[name] for name in _OF_ARGUMENTS & variables.keys()})
        return
    if ctypes.CDLL(variables["OPENCL_LAYERS"].split(os.pathsep)[-1]).opencl_cache_has_driver():
        raise TooLateError(
            "opencl_cache.enable() is too late, because this process has used OpenCL already; "
            "call it before any platform or device is listed, and in a notebook restart the kernel"
        )

    # PyOpenCL reads its switch when it is imported.
    is_switched = "PYOPENCL_NO_CACHE" in variables and not os.environ.get("PYOPENCL_NO_CACHE")
    if is_switched and "pyopencl" in sys.modules:
        vars(sys.modules["pyopencl"])["_PYOPENCL_NO_CACHE"] = True
    os.environ.update(variables)
    if "LD_PRELOAD" in variables:
        warnings.warn(
            "the system's OpenCL loader has no layers, so packages that use it, such as OpenCV, "
            "are cached only if Python is started by `opencl-cache run`; "
            "PyOpenCL's wheel has a loader of its own, and is cached",
            stacklevel=2,
        )


def _variables(arguments: list[str]) -> dict[str, str]:
    tool = subprocess.run([_TOOL, "env", "--json", *arguments], capture_output=True)
    complaints = tool.stderr.decode(errors="replace").strip()
    if tool.returncode != 0:
        raise RuntimeError(f"opencl-cache: {complaints}")
    if complaints:
        warnings.warn(f"opencl-cache: {complaints}", stacklevel=3)
    return dict(json.loads(tool.stdout))
