"""The images for real nodes, built with Buildah and kept in the user's cache. No registry is asked."""

import fcntl
import functools
import hashlib
import os
import shutil
import ssl
import tempfile
import time
from pathlib import Path

from tests.harness.process import run
from tests.harness.tools import cache_dir

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "tests" / "cluster" / "images"
# What the Dockerfile copies.
_SOURCES = ("Dockerfile", "pyproject.toml", "requirements/runtime.txt", "certs/**/*", "webhook/**/*")
# Recipes that download, each with the variable that turns its tests on. The cluster has no route out, so
# they are built before it starts.
DOWNLOADING = {"metaflow": "USHER_TEST_METAFLOW", "skypilot": "USHER_TEST_SKY"}
_BASE_PACKAGES = "python3,python3-venv,python3-pip,ca-certificates"


def build_product():
    files = [path for pattern in _SOURCES for path in ROOT.glob(pattern) if "__pycache__" not in path.parts]
    return _build("kueue-usher", ROOT, files)


def build_busybox():
    return build("busybox", busybox=shutil.which("busybox"))


def build(name, **programs):
    """Build `tests/cluster/images/<name>/Dockerfile`, with these files beside it, and return its name.

    The Dockerfile may start from `${BASE_IMAGE}`, a Debian with Python. An image is built only once.
    """
    sources = {path.name: path for path in (RECIPES / name).iterdir()} | programs
    with tempfile.TemporaryDirectory() as context:
        for file, source in sources.items():
            shutil.copy(source, Path(context, file))
        return _build(name, context, Path(context).iterdir())


def find_archive(image):
    return _find_folder() / f"{image.removeprefix('localhost/').replace(':', '-')}.tar"


def _build(name, context, files):
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, files)):
        digest.update(bytes(path.relative_to(context)) + path.read_bytes())
    image = f"localhost/{name}:{digest.hexdigest()[:12]}"
    archive = find_archive(image)
    with (_find_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            # pip must trust what this machine trusts, which the image does not keep.
            trusted = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
            options = ["--layers", "--isolation=chroot", "--pull-never", f"--volume={trusted}"]
            _buildah("bud", *options, f"--build-arg=BASE_IMAGE={_find_base()}", f"--tag={image}", context)
            partial = archive.with_suffix(".partial")
            partial.unlink(missing_ok=True)
            _buildah("push", image, f"docker-archive:{partial}:{image}")
            for older in _find_folder().glob(f"{name}-{'?' * 12}.tar"):
                if older.stat().st_mtime < time.time() - 3600:  # Another checkout may be about to load it.
                    older.unlink()
            partial.rename(archive)
    return image


@functools.cache
def _find_base():
    """Return USHER_TEST_BASE_IMAGE, pulled, or else a minimal Debian with Python."""
    if image := os.environ.get("USHER_TEST_BASE_IMAGE"):
        return _buildah("pull", "--quiet", image)
    image = "localhost/debian-python:bookworm"
    if not _buildah("images", "--quiet", image, check=False):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "root")
            options = ["--variant=minbase", f"--include={_BASE_PACKAGES}"]
            run(["unshare", "--mount", "debootstrap", *options, "bookworm", root], timeout=1800)
            for package in root.glob("var/cache/apt/archives/*.deb"):
                package.unlink()
            (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n")
            container = _buildah("from", "scratch")
            _buildah("copy", container, root, "/")
            _buildah("config", "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", container)
            _buildah("commit", "--rm", container, image)
    return image


def _find_folder():
    folder = cache_dir() / "images"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _buildah(*args, check=True):
    store = _find_folder() / "store"
    storage = [f"--root={store}", f"--runroot={store}/run", "--storage-driver=overlay"]
    # Its mounts end with the namespace.
    return run(["unshare", "--mount", "buildah", *storage, *args], check=check, timeout=1800).stdout.strip()
