"""What forks.py's server does once, so that no fork has to."""

import gc
import importlib
import pkgutil

from typer.testing import CliRunner

import kueue_usher
from kueue_usher.cli.main import app

for module in pkgutil.walk_packages(kueue_usher.__path__, "kueue_usher."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

# Typer imports much only when it first checks a value.
CliRunner().invoke(app, ["serve", "--port=0"])

gc.freeze()  # Or a fork's first collection would copy all of its memory.
