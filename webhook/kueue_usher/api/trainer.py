"""Kubeflow Trainer's runtimes, from which a TrainJob has its pods."""

from kueue_usher.api.meta import Json, Meta, Model, Object

TRAINER_API_VERSION = "trainer.kubeflow.org/v1alpha1"


class JobTemplateSpec(Model, frozen=True):
    parallelism: int = 1
    template: Json = {}  # Typed only once it is patched.


class JobTemplate(Model, frozen=True):
    metadata: Meta = Meta()
    spec: JobTemplateSpec = JobTemplateSpec()


class JobStep(Model, frozen=True):
    """A JobSet's job, in its order among the others."""

    depends_on: tuple[Json, ...] = ()

    @property
    def follows_another(self) -> bool:
        return any(each.get("status") == "Complete" for each in self.depends_on)


class ReplicatedJob(JobStep, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()


class JobSetSpec(Model, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()


class JobSetTemplate(Model, frozen=True):
    spec: JobSetSpec = JobSetSpec()


class MpiPolicy(Model, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Model, frozen=True):
    num_nodes: int = 1
    mpi: MpiPolicy | None = None


class RuntimeSpec(Model, frozen=True):
    """A TrainJob's patches have this shape too."""

    ml_policy: MlPolicy | None = None
    template: JobSetTemplate = JobSetTemplate()


class TrainingRuntime(Object, frozen=True):
    """Or a ClusterTrainingRuntime."""

    spec: RuntimeSpec = RuntimeSpec()
