"""Build a wheel for every platform, on any one of them. Needs only Python.

python scripts/build_wheels.py [FOLDER]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLATFORMS = "linux-x86_64", "linux-aarch64", "darwin-arm64"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist", help="default: dist/")
    folder = parser.parse_args().folder
    for platform in PLATFORMS:
        command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", folder, ROOT]
        subprocess.run(command, env=os.environ | {"BPE_SCALE_PLATFORM": platform}, check=True)
    print(*sorted(folder.glob("bpe_scale-*.whl")), sep="\n")
