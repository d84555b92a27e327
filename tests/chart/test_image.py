import shlex
import subprocess
import sys
from pathlib import Path

DOCKERFILE = Path(__file__).parents[2] / "Dockerfile"
AS_UNKNOWN_USER = "import pathlib, pwd; pwd.getpwuid = {}.__getitem__; pathlib.Path('~/.kube').expanduser()"


def test_a_kubeconfig_can_be_looked_for_with_only_the_images_variables_and_no_account():
    (line,) = [each for each in DOCKERFILE.read_text().splitlines() if each.startswith("ENV ")]
    env = dict(each.split("=") for each in shlex.split(line)[1:])
    result = subprocess.run([sys.executable, "-c", AS_UNKNOWN_USER], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_user_is_a_number_that_the_kubelet_can_tell_from_root():
    (line,) = [each for each in DOCKERFILE.read_text().splitlines() if each.startswith("USER ")]
    assert all(int(each) > 0 for each in line.split()[1].split(":"))
