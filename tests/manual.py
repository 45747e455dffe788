"""Read and run the code blocks of the README and the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.conftest import ROOT

BLOCK = r"```{}\n((?:(?!```).*\n)*)```\n"


def blocks(page, language):
    return re.findall(BLOCK.format(language), (ROOT / page).read_text())


def run_shell(code):
    """As in a shell where this Python's environment is active."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True, env={**os.environ, "PATH": path})
