import shlex
import subprocess
import sys
from pathlib import Path

DOCKERFILE = Path(__file__).parents[2] / "Dockerfile"
AS_UNKNOWN_USER = "import pwd; pwd.getpwuid = {}.__getitem__; import kueue_usher.kube.credentials"


def test_the_client_loads_with_only_the_images_variables_and_no_account():
    (line,) = [each for each in DOCKERFILE.read_text().splitlines() if each.startswith("ENV ")]
    env = dict(each.split("=") for each in shlex.split(line)[1:])
    result = subprocess.run([sys.executable, "-c", AS_UNKNOWN_USER], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
