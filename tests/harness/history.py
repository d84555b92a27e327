"""Earlier releases, taken from git history."""

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

FIRST, LAST = "436fb5e", "b3297da"
ROOT = Path(__file__).parents[2]

# The working tree's packages are installed under the same names, so make sure that they are not found.
_PROGRAM = """
import importlib, os, sys
for package in {packages!r}:
    folder, name = os.path.split(package)
    sys.path.insert(0, folder)
    assert list(importlib.import_module(name).__path__) == [package], package
from kueue_usher.cli.main import main
main()
"""


def is_in_history(commit):
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{commit}^{{commit}}"]
    return bool(shutil.which("git")) and not subprocess.run(command, capture_output=True).returncode


class Checkout:
    """A release's files in a folder. Its code runs with the working tree's dependencies."""

    def __init__(self, commit, folder):
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = lambda member, path: member  # They are our own.
            files.extractall(folder)
        packages = [str(each.parent) for each in sorted(folder.glob("*/kueue_usher*/__init__.py"))]
        assert packages, f"{commit} has no package"
        self.chart = folder / "charts" / "kueue-usher"
        self.command = (sys.executable, "-c", _PROGRAM.format(packages=packages))
