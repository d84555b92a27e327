import subprocess
import sys


def run(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


COUNT = "import sys; print(sum('.client.api.' in m or '.client.models.' in m for m in sys.modules))"


def test_the_library_still_loads_its_generated_code_eagerly():
    """When this fails, `kube/library.py` can go."""
    assert int(run(f"import kubernetes_asyncio.config; {COUNT}")) > 500


def test_the_server_loads_none_of_it(tmp_path):
    """It gets as far as the credentials, which are missing."""
    serve = (
        f"import os; os.environ['KUBECONFIG'] = {str(tmp_path / 'absent')!r}; "
        "from kueue_usher.cli.main import app; app(['serve'], standalone_mode=False)"
    )
    has_loaders = "print('kubernetes_asyncio.config' in sys.modules)"
    assert run(f"{serve}; {COUNT}; {has_loaders}").split() == ["0", "True"]


def test_importing_our_code_leaves_the_library_alone():
    imports = "import sys, kueue_usher.kube.library, kueue_usher.server.replica"
    assert run(f"{imports}; print('kubernetes_asyncio' in sys.modules)") == "False"
