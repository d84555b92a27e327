"""The last release, taken from git history."""

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "436fb5e"
ROOT = Path(__file__).parents[2]

# The working tree's package is installed under the same name, so make sure that it is not the one found.
_PRELUDE = """
import sys
sys.path.insert(0, {source!r})
import kueue_usher
assert list(kueue_usher.__path__) == [{source!r} + "/kueue_usher"], kueue_usher.__path__
"""


def is_in_history():
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return bool(shutil.which("git")) and not subprocess.run(command, capture_output=True).returncode


class Checkout:
    """The release's files in a folder. Its code runs with the working tree's dependencies."""

    def __init__(self, folder):
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = lambda member, path: member  # They are our own.
            files.extractall(folder)
        self.folder, self.source, self.chart = folder, folder / "src", folder / "charts" / "kueue-usher"
        self.command = self.build_command("from kueue_usher.cli.main import main; main()")

    def build_command(self, program):
        """Return a command that runs this Python text with the released package."""
        return (sys.executable, "-c", _PRELUDE.format(source=str(self.source)) + program)
