"""The build hook: compile the kernels for a wheel, or in place for `pip install -e`. See docs/kernels.md."""

import compileall
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The libraries call nothing of Python's and ask for no version of the C library.
WHEEL_TAGS = {
    "linux-x86_64": "py3-none-manylinux_2_17_x86_64",
    "linux-aarch64": "py3-none-manylinux_2_17_aarch64",
    "darwin-arm64": "py3-none-macosx_11_0_arm64",
}


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        os.environ.pop("BPE_SCALE_BOUNDSCHECK", None)
        sys.path.insert(0, self.root)
        from bpe_scale.native.build import PACKAGE, build
        from bpe_scale.native.loader import FOLDER, HOST, LEVELS

        platform = os.environ.get("BPE_SCALE_PLATFORM", HOST)
        if platform not in LEVELS:
            sys.exit(f"bpe_scale has no kernels for {platform}. It runs on {', '.join(LEVELS)}.")
        if version == "editable":
            build(PACKAGE, LEVELS[platform], PACKAGE / FOLDER)
            compileall.compile_dir(PACKAGE, quiet=1)  # as pip does for a wheel; Python may be told not to
            return
        self._scratch = tempfile.TemporaryDirectory()  # lives until the wheel is written
        folder = Path(self._scratch.name)
        build(PACKAGE, LEVELS[platform], folder)
        for library in folder.glob("*.so"):
            build_data["force_include"][str(library)] = f"{PACKAGE.name}/{FOLDER}/{library.name}"
        build_data.update(pure_python=False, tag=WHEEL_TAGS[platform])
