"""For Kubeflow's, Ray's and Spark's operators: how to start each, and a run that takes a team's 8 GPUs."""

import shutil
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.cluster.operators import Operator, find_program
from tests.harness import eventually, images, manifests, read_refusal
from tests.harness.controllers import encode_file
from tests.harness.loopback import pick_port
from tests.harness.manifests import GPU
from tests.harness.process import run


class Runner(Operator):
    """A subclass has `launch()`, and `build(namespace, labels, seconds)` for a run that lasts so long."""

    def __init__(self, cluster):
        super().__init__(cluster, self.project, self.account)
        self.program = find_program(self.project.upper().replace("-", "_"))

    def read_state(self, stored):
        """Return the word for it in `kubectl get`."""
        return [each["type"] for each in stored["status"]["conditions"] if each["status"] == "True"][-1]

    def write_secret(self, name, data=None):
        self.cluster.ensure_namespace(self.namespace)
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
        self.callback(self.cluster.delete, self.cluster.apply(secret, self.namespace))


class KubeRay(Runner):
    project, account = "kuberay", "ray-system/kuberay-operator"
    waiting, done, failed = "Suspended", "Complete", "Failed"

    def launch(self):
        self.image = self.cluster.load(images.build("ray", busybox=shutil.which("busybox")))
        flags = ["--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false"]
        flags += ["--use-kubernetes-proxy", "--feature-gates=RayCronJob=true"]
        self.start(self.program, *flags, env={"ENABLE_PROBES_INJECTION": "false"})

    def build(self, namespace, labels, seconds):
        job = manifests.ray("RayJob", labels=labels, cpu="10m", gpus=4)
        job["spec"]["entrypoint"] = f"sleep {seconds}"
        cluster = job["spec"]["rayClusterSpec"]
        for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
            group["template"]["spec"]["containers"][0]["image"] = self.image
            group["template"]["spec"]["terminationGracePeriodSeconds"] = 1
        return job

    def read_state(self, stored):
        return stored["status"]["jobDeploymentStatus"]


class Trainer(Runner):
    project, account = "trainer", "kubeflow-system/kubeflow-trainer-controller-manager"
    waiting, done, failed = "Suspended", "Complete", "Failed"

    def launch(self):
        config = {
            "apiVersion": "config.trainer.kubeflow.org/v1alpha1",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": f":{pick_port()}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"port": self.port},
            "certManagement": {"enable": False},
        }
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        self.start(self.program, f"--config={self.folder / 'config.yaml'}")
        self.wait_for_port()

    def build(self, namespace, labels, seconds, gpus=4, **pods):
        runtime = manifests.runtime(f"torch-{seconds}", "TrainingRuntime", cpu="10m", gpus=gpus, **pods)
        self.cluster.apply(self.cluster.runnable(runtime, f"sleep {seconds}"), namespace)
        job = manifests.train_job(labels=labels, on=runtime, nodes=2)
        # Kueue's webhook refuses a TrainJob until its cache has the runtime.
        eventually(lambda: "not found" not in read_refusal(self.cluster.create, job, namespace, dry_run=True))
        return job


class TrainingOperator(Runner):
    project, account = "training-operator", "kubeflow/training-operator"
    waiting, done, failed = "Suspended", "Succeeded", "Failed"

    def launch(self):
        # It serves our certificate, but first waits for one of its own: in this Secret, and at a fixed path.
        self.write_secret("training-operator-webhook-cert")
        mount = Path("/tmp/k8s-webhook-server")
        if not mount.exists():
            mount.symlink_to(self.pki.folder.parent)
            self.callback(mount.unlink)
        flags = ["--metrics-bind-address=0", "--health-probe-bind-address=0", "--enable-scheme=pytorchjob"]
        self.start(self.program, *flags, f"--webhook-server-port={self.port}")
        self.wait_for_port()

    def build(self, namespace, labels, seconds):
        job = manifests.kubeflow_job("PyTorchJob", labels=labels, cpu="10m", gpus=4)
        roles = job["spec"]["pytorchReplicaSpecs"]
        del roles["Master"]
        roles["Worker"]["template"]["spec"]["containers"][0]["name"] = "pytorch"
        return self.cluster.runnable(job, f"sleep {seconds}")


class MpiOperator(Runner):
    project, account = "mpi-operator", "mpi-operator/mpi-operator"
    waiting, done, failed = "Suspended", "Succeeded", "Failed"

    def launch(self):
        self.cluster.delete("Lease", "mpi-operator", self.namespace, missing_ok=True)
        self.start(self.program)

    def build(self, namespace, labels, seconds):
        job = self.cluster.runnable(manifests.kubeflow_job("MPIJob", labels=labels, cpu="10m", gpus=4))
        launcher = self.cluster.runnable(manifests.template(cpu="10m"), f"sleep {seconds}")
        job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"] = launcher
        job["spec"] |= {
            "launcherCreationPolicy": "WaitForWorkersReady",
            "runPolicy": {"cleanPodPolicy": "All"},
        }
        return job


class SparkOperator(Runner):
    project, account = "spark-operator", "spark-operator/spark-operator-controller"
    waiting, done, failed = "SUSPENDED", "COMPLETED", "FAILED"
    _QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    _MODULES = "java.se,jdk.unsupported,jdk.crypto.ec,jdk.security.auth,jdk.incubator.vector"
    _UNUSED = ("rocksdb", "hive", "breeze", "spire", "mllib", "spark-connect", "scala-compiler", "derby")

    def launch(self):
        home, server = Path(find_program("SPARK_HOME")), urlsplit(self.cluster.url)
        self.image = self.cluster.load(images.build("spark", **{"spark.tar": self._pack(home)}))
        self.write_secret("certificate", {path.name: encode_file(path) for path in self.pki.folder.iterdir()})
        flags = ["--health-probe-bind-address=0", "--namespaces="]
        serving = [
            "--enable-cert-manager",
            "--webhook-secret-name=certificate",
            f"--webhook-port={self.port}",
        ]
        self.start(self.program, "webhook", "start", *flags, *serving, f"--webhook-cert-dir={self.folder}")
        self.wait_for_port()
        env = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": server.port}
        env |= {"SPARK_HOME": home, "SPARK_SUBMIT_OPTS": self._QUICK_JAVA}
        self.start(self.program, "controller", "start", *flags, env=env)

    def build(self, namespace, labels, seconds):
        binding = ["rolebinding", "spark", "--clusterrole=edit", f"--serviceaccount={namespace}:default"]
        self.cluster.kubectl("create", *binding, "--namespace", namespace, check=False)
        application = manifests.spark(labels=labels, executors=1, cpu="10m", gpus=8)
        spec = application["spec"]
        spec |= {"type": "Python", "sparkVersion": "4.0.1", "image": self.image}
        spec |= {"mainApplicationFile": "local:///opt/hold.py", "arguments": [str(seconds)]}
        spec["sparkConf"] = {"spark.ui.enabled": "false", "spark.executorEnv.JAVA_HOME": "/opt/java"}
        for client in ("submission", "driver"):  # Spark's own 10 seconds are too few on a busy machine.
            spec["sparkConf"][f"spark.kubernetes.{client}.requestTimeout"] = "120000"
        for role in ("driver", "executor"):
            spec[role] |= {
                "memory": "512m",
                "javaOptions": self._QUICK_JAVA,
                "terminationGracePeriodSeconds": 1,
            }
        return application

    def read_state(self, stored):
        return stored["status"]["applicationState"]["state"]

    def _pack(self, home):
        """The same bytes each time, so that the image is built once."""

        def keep(member):
            member.mtime = 0
            return None if any(each in member.name for each in (*self._UNUSED, "__pycache__")) else member

        java, archive = self.folder / "java", self.folder / "spark.tar"
        run(["jlink", f"--add-modules={self._MODULES}", f"--output={java}"])
        with tarfile.open(archive, "w") as packed:
            packed.add(java, "java", filter=keep)
            for part in ("bin", "jars", "python/lib"):
                packed.add(home / part, f"spark/{part}", filter=keep)
        self.callback(archive.unlink)
        shutil.rmtree(java)
        return archive


RUNNERS = {each.project: each for each in (KubeRay, Trainer, TrainingOperator, MpiOperator, SparkOperator)}


def holds_gpus(pod):
    return any(GPU in each["resources"].get("limits", {}) for each in pod["spec"]["containers"])
