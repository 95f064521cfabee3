"""Puts the tool and the layer into the wheel."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeFiles(BuildHookInterface):  # type: ignore[misc, type-arg, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # scripts/package names a folder in which it has built them for glibc 2.17.
        portable = os.environ.get("OPENCL_CACHE_PORTABLE_BUILD")
        if portable:
            folder, system = Path(portable), f"manylinux2014_{platform.machine()}"
        else:
            folder, system = self.build(), sysconfig.get_platform()
        build_data["tag"] = "py3-none-" + system.replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False

        is_windows = os.name == "nt"
        tool = "opencl-cache.exe" if is_windows else "opencl-cache"
        layer = "opencl_cache_layer.dll" if is_windows else "libopencl_cache_layer.so"
        # The package has a copy of the tool, because it cannot know where its scripts will go.
        build_data["shared_scripts"][str(folder / tool)] = tool
        for name in (tool, layer):
            if (folder / name).exists():
                build_data["force_include"][str(folder / name)] = f"opencl_cache/{name}"

    def build(self) -> Path:
        """Returns the folder of the built files, which depends on Cargo's configuration."""
        command = ["cargo", "build", "--locked", "--features=opencl-cache/cli"]
        command += [f"--profile={os.environ.get('PROFILE', 'release')}"]
        command += ["--message-format=json-render-diagnostics"]
        try:
            output = subprocess.check_output(command, cwd=self.root)
        except FileNotFoundError:
            raise SystemExit("building opencl-cache needs Rust; or install its wheel") from None
        executables = (json.loads(line).get("executable") for line in output.splitlines())
        return Path(next(filter(None, executables))).parent
