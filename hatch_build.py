"""Compiles the kernels while the package is built. Without a compiler it is built all the same, and runs on NumPy."""

import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernels = runpy.run_path(str(Path(self.root, "streamdrift", "kernels", "build.py")))
        self._scratch = Path(tempfile.mkdtemp())
        try:
            built = kernels["build"](kernels["FOLDER"] if version == "editable" else self._scratch)
        except kernels["BuildError"] as error:
            self.app.display_warning(f"{error}\nstreamdrift will work without them, but more slowly.")
            return
        if version != "editable":
            build_data["force_include"] |= {str(path): f"streamdrift/kernels/{path.name}" for path in built}
            # The libraries know nothing of Python, so one wheel serves all its versions. They were not checked against
            # the manylinux or musllinux rules.
            system = next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
            build_data.update(pure_python=False, tag=f"py3-none-{system}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)
