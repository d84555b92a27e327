import subprocess
import sys


def run(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


COUNT = "import sys; print(sum('.client.api.' in m or '.client.models.' in m for m in sys.modules))"


def test_the_library_still_loads_its_generated_code_eagerly():
    """When this fails, `kube/library.py` can go."""
    assert int(run(f"import kubernetes_asyncio.config; {COUNT}")) > 500


def test_the_server_loads_none_of_it():
    assert run(f"import kueue_usher.server.replica; {COUNT}") == "0"


def test_other_code_in_the_process_can_still_use_it():
    imports = "import kueue_usher.kube.api; from kubernetes_asyncio import client, watch"
    assert run(f"{imports}; print(client.V1Pod(kind='Pod').kind)") == "Pod"
