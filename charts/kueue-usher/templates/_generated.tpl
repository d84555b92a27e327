{{/* Generated from the server's code by `make schema`. Do not edit. */}}

{{- define "usher.key.prefix" }}kueue-usher.io/{{ end }}
{{- define "usher.key.enabled" }}kueue-usher.io/enabled{{ end }}
{{- define "usher.key.managed" }}kueue-usher.io/managed{{ end }}
{{- define "usher.key.decision" }}kueue-usher.io/decision{{ end }}
{{- define "usher.key.policyDigest" }}kueue-usher.io/policy-digest{{ end }}
{{- define "usher.key.retired" }}kueue-usher.io/retired{{ end }}
{{- define "usher.key.accelerator" }}kueue-usher.io/accelerator{{ end }}
{{- define "usher.key.podset" }}kueue.x-k8s.io/podset{{ end }}
{{- define "usher.key.workload" }}kueue.x-k8s.io/workload{{ end }}
{{- define "usher.key.unconstrained" }}kueue.x-k8s.io/podset-unconstrained-topology{{ end }}
{{- define "usher.key.multikueue" }}kueue.x-k8s.io/multikueue{{ end }}
{{- define "usher.key.queue" }}kueue.x-k8s.io/queue-name{{ end }}
{{- define "usher.key.lws" }}leaderworkerset.sigs.k8s.io/name{{ end }}
{{- define "usher.key.copy" }}kueue.x-k8s.io/multikueue-origin{{ end }}
{{- define "usher.key.defaultResource" }}nvidia.com/gpu{{ end }}
{{- define "usher.key.skypilotAccelerator" }}skypilot.co/accelerator{{ end }}

{{- define "usher.knownKinds" -}}
{
  "Pod": {"group": "", "version": "v1", "resource": "pods"},
  "Job": {"group": "batch", "version": "v1", "resource": "jobs", "suspend": "suspend", "roles": [{"template": "template", "each": "", "key": "", "flat": false}]},
  "JobSet": {"group": "jobset.x-k8s.io", "version": "v1alpha2", "resource": "jobsets", "suspend": "suspend", "roles": [{"template": "template.spec.template", "each": "replicatedJobs", "key": "name", "flat": false}]},
  "LeaderWorkerSet": {"group": "leaderworkerset.x-k8s.io", "version": "v1", "resource": "leaderworkersets", "suspend": "", "roles": [{"template": "leaderWorkerTemplate.leaderTemplate", "each": "", "key": "", "flat": false}, {"template": "leaderWorkerTemplate.workerTemplate", "each": "", "key": "", "flat": false}]},
  "PyTorchJob": {"group": "kubeflow.org", "version": "v1", "resource": "pytorchjobs", "suspend": "runPolicy.suspend", "roles": [{"template": "template", "each": "pytorchReplicaSpecs", "key": "", "flat": false}]},
  "TFJob": {"group": "kubeflow.org", "version": "v1", "resource": "tfjobs", "suspend": "runPolicy.suspend", "roles": [{"template": "template", "each": "tfReplicaSpecs", "key": "", "flat": false}]},
  "MPIJob": {"group": "kubeflow.org", "version": "v2beta1", "resource": "mpijobs", "suspend": "runPolicy.suspend", "roles": [{"template": "template", "each": "mpiReplicaSpecs", "key": "", "flat": false}]},
  "JAXJob": {"group": "kubeflow.org", "version": "v1", "resource": "jaxjobs", "suspend": "runPolicy.suspend", "roles": [{"template": "template", "each": "jaxReplicaSpecs", "key": "", "flat": false}]},
  "XGBoostJob": {"group": "kubeflow.org", "version": "v1", "resource": "xgboostjobs", "suspend": "runPolicy.suspend", "roles": [{"template": "template", "each": "xgbReplicaSpecs", "key": "", "flat": false}]},
  "PaddleJob": {"group": "kubeflow.org", "version": "v1", "resource": "paddlejobs", "suspend": "runPolicy.suspend", "roles": [{"template": "template", "each": "paddleReplicaSpecs", "key": "", "flat": false}]},
  "RayJob": {"group": "ray.io", "version": "v1", "resource": "rayjobs", "suspend": "suspend", "roles": [{"template": "rayClusterSpec.headGroupSpec.template", "each": "", "key": "", "flat": false}, {"template": "template", "each": "rayClusterSpec.workerGroupSpecs", "key": "groupName", "flat": false}, {"template": "submitterPodTemplate", "each": "", "key": "", "flat": false}]},
  "RayCluster": {"group": "ray.io", "version": "v1", "resource": "rayclusters", "suspend": "suspend", "roles": [{"template": "headGroupSpec.template", "each": "", "key": "", "flat": false}, {"template": "template", "each": "workerGroupSpecs", "key": "groupName", "flat": false}]},
  "RayService": {"group": "ray.io", "version": "v1", "resource": "rayservices", "suspend": "rayClusterConfig.suspend", "roles": [{"template": "rayClusterConfig.headGroupSpec.template", "each": "", "key": "", "flat": false}, {"template": "template", "each": "rayClusterConfig.workerGroupSpecs", "key": "groupName", "flat": false}]},
  "TrainJob": {"group": "trainer.kubeflow.org", "version": "v1alpha1", "resource": "trainjobs", "suspend": "suspend", "roles": []},
  "AppWrapper": {"group": "workload.codeflare.dev", "version": "v1beta2", "resource": "appwrappers", "suspend": "suspend", "roles": []},
  "SparkApplication": {"group": "sparkoperator.k8s.io", "version": "v1beta2", "resource": "sparkapplications", "suspend": "suspend", "roles": [{"template": "driver", "each": "", "key": "", "flat": true}, {"template": "executor", "each": "", "key": "", "flat": true}]},
  "Deployment": {"group": "apps", "version": "v1", "resource": "deployments", "suspend": "", "roles": [{"template": "template", "each": "", "key": "", "flat": false}]},
  "StatefulSet": {"group": "apps", "version": "v1", "resource": "statefulsets", "suspend": "", "roles": [{"template": "template", "each": "", "key": "", "flat": false}]}
}
{{- end }}

{{- define "usher.onRequestKinds" -}}
["Deployment", "StatefulSet"]
{{- end }}

{{- define "usher.restoredManagers" -}}
["kueue-usher.io/steering", "kueue.x-k8s.io/manager"]
{{- end }}

{{- define "usher.tasKinds" -}}
["LeaderWorkerSet"]
{{- end }}

{{- define "usher.parentKinds" -}}
["apps/DaemonSet", "batch/Job", "jobset.x-k8s.io/JobSet", "kubeflow.org/JAXJob", "kubeflow.org/MPIJob", "kubeflow.org/PaddleJob", "kubeflow.org/PyTorchJob", "kubeflow.org/TFJob", "kubeflow.org/XGBoostJob", "leaderworkerset.x-k8s.io/LeaderWorkerSet", "ray.io/RayCluster", "ray.io/RayJob", "ray.io/RayService", "sparkoperator.k8s.io/SparkApplication", "trainer.kubeflow.org/TrainJob", "workload.codeflare.dev/AppWrapper"]
{{- end }}

{{- define "usher.parentVersions" -}}
{"batch/Job": "batch/v1", "jobset.x-k8s.io/JobSet": "jobset.x-k8s.io/v1alpha2", "kubeflow.org/JAXJob": "kubeflow.org/v1", "kubeflow.org/MPIJob": "kubeflow.org/v2beta1", "kubeflow.org/PaddleJob": "kubeflow.org/v1", "kubeflow.org/PyTorchJob": "kubeflow.org/v1", "kubeflow.org/TFJob": "kubeflow.org/v1", "kubeflow.org/XGBoostJob": "kubeflow.org/v1", "leaderworkerset.x-k8s.io/LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1", "ray.io/RayCluster": "ray.io/v1", "ray.io/RayJob": "ray.io/v1", "ray.io/RayService": "ray.io/v1", "sparkoperator.k8s.io/SparkApplication": "sparkoperator.k8s.io/v1beta2", "trainer.kubeflow.org/TrainJob": "trainer.kubeflow.org/v1alpha1", "workload.codeflare.dev/AppWrapper": "workload.codeflare.dev/v1beta2"}
{{- end }}

{{- define "usher.servingOwners" -}}
{"apps/ReplicaSet": "Deployment", "apps/StatefulSet": "StatefulSet"}
{{- end }}

{{- define "usher.childPodKeys" -}}
{
  "labels": ["leaderworkerset.sigs.k8s.io/name"],
  "annotations": ["kueue.x-k8s.io/pod-suspending-parent"]
}
{{- end }}

{{- define "usher.queueingKeys" -}}
["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class", "kueue.x-k8s.io/pod-group-name"]
{{- end }}

{{- define "usher.passiveKeys" -}}
["kueue-usher.io/priority", "kueue-usher.io/user", "kueue-usher.io/max-run-time", "kueue-usher.io/accelerator", "kueue-usher.io/pool", "kueue-usher.io/topology", "kueue-usher.io/topology-mode", "kueue-usher.io/remote-queue", "kueue-usher.io/placement"]
{{- end }}

{{- define "usher.settingLabels" -}}
["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class", "kueue.x-k8s.io/max-exec-time-seconds"]
{{- end }}

{{- define "usher.addedKeys" -}}
["kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count", "kueue.x-k8s.io/retriable-in-group", "kueue.x-k8s.io/podset-group-name", "kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-preferred-topology", "kueue.x-k8s.io/podset-slice-required-topology", "kueue.x-k8s.io/podset-slice-size", "kueue.x-k8s.io/podset-unconstrained-topology"]
{{- end }}

{{- define "usher.bindingLabels" -}}
["kueue.x-k8s.io/managed", "kueue.x-k8s.io/podset", "batch.kubernetes.io/controller-uid"]
{{- end }}

{{- define "usher.ends" -}}
["Complete", "Completed", "Failed", "Finished", "Succeeded"]
{{- end }}

{{- define "usher.submitters" -}}
{
  "skypilot": [{"labels": {"skypilot-cluster-name": "*"}}],
  "metaflow": [{"annotations": {"metaflow/flow_name": "*"}}, {"labels": {"app.kubernetes.io/part-of": "metaflow"}}],
  "flyte": [{"labels": {"flyte.org/managed": "*"}}, {"labels": {"flyte.org/run": "*"}}, {"labels": {"execution-id": "*", "node-id": "*"}}],
  "argo": [{"labels": {"workflows.argoproj.io/workflow": "*"}}]
}
{{- end }}

{{- define "usher.baseResources" -}}
["cpu", "memory", "ephemeral-storage", "hugepages-1Gi", "hugepages-2Mi", "rdma/ib", "rdma/hca_shared_devices_a", "rdma/rdma_shared_device_a", "vpc.amazonaws.com/efa"]
{{- end }}

{{- define "usher.acceleratorResources" -}}
["nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"]
{{- end }}

{{- define "usher.acceleratorPrefixes" -}}
["nvidia.com/mig-"]
{{- end }}

{{- define "usher.acceleratorKeys" -}}
["cloud.google.com/gke-accelerator", "cloud.google.com/gke-tpu-accelerator", "gpu.nvidia.com/class", "nvidia.com/gpu.product", "amd.com/gpu.product-name", "karpenter.k8s.aws/instance-gpu-name", "eks.amazonaws.com/instance-gpu-name", "karpenter.azure.com/sku-gpu-name", "nebius.com/gpu-name", "k8s.amazonaws.com/accelerator", "skypilot.co/accelerator"]
{{- end }}

{{- define "usher.models" -}}
{
  "k80": {"alone": ["K80"], "exact": "K80"},
  "tesla-k80": {"alone": ["K80"], "exact": "K80"},
  "m60": {"alone": ["M60"], "exact": "M60"},
  "tesla-m60": {"alone": ["M60"], "exact": "M60"},
  "p4": {"alone": ["P4"], "exact": "P4"},
  "tesla-p4": {"alone": ["P4"], "exact": "P4"},
  "p100": {"alone": ["P100"], "exact": "P100"},
  "tesla-p100": {"alone": ["P100"], "exact": "P100"},
  "v100": {"alone": ["V100"], "exact": "V100"},
  "tesla-v100": {"alone": ["V100"], "exact": "V100"},
  "t4": {"alone": ["T4"], "exact": "T4"},
  "tesla-t4": {"alone": ["T4"], "exact": "T4"},
  "l4": {"alone": ["L4"], "exact": "L4"},
  "a10": {"alone": ["A10"], "exact": "A10"},
  "a10g": {"alone": ["A10G"], "exact": "A10G"},
  "l40s": {"alone": ["L40S"], "exact": "L40S"},
  "a100": {"alone": ["A100", "A100-80GB"], "exact": "A100"},
  "tesla-a100": {"alone": ["A100"], "exact": "A100"},
  "a100-40gb": {"alone": ["A100"], "exact": "A100"},
  "a100-sxm4-40gb": {"alone": ["A100"], "exact": "A100"},
  "a100-nvlink": {"alone": ["A100"], "exact": "A100"},
  "a100-pcie-40gb": {"alone": ["A100"], "exact": "A100"},
  "a100-80gb": {"alone": ["A100-80GB"], "exact": "A100-80GB"},
  "a100-sxm4-80gb": {"alone": ["A100-80GB"], "exact": "A100-80GB"},
  "a100-80gb-pcie": {"alone": ["A100-80GB"], "exact": "A100-80GB"},
  "a100-nvlink-80gb": {"alone": ["A100-80GB"], "exact": "A100-80GB"},
  "a100-pcie-80gb": {"alone": ["A100-80GB"], "exact": "A100-80GB"},
  "h100": {"alone": ["H100"], "exact": "H100"},
  "tesla-h100": {"alone": ["H100"], "exact": "H100"},
  "h100-80gb": {"alone": ["H100"], "exact": "H100"},
  "h100-mega-80gb": {"alone": ["H100"], "exact": "H100"},
  "h100-80gb-hbm3": {"alone": ["H100"], "exact": "H100"},
  "h100-nvlink-80gb": {"alone": ["H100"], "exact": "H100"},
  "h100-pcie": {"alone": ["H100"], "exact": "H100"},
  "h200": {"alone": ["H200"], "exact": "H200"},
  "h200-141gb": {"alone": ["H200"], "exact": "H200"},
  "b200": {"alone": ["B200"], "exact": "B200"},
  "rtx-pro-6000": {"alone": ["RTX-PRO-6000"], "exact": "RTX-PRO-6000"},
  "rtx-pro-6000-blackwell-server-edition": {"alone": ["RTX-PRO-6000"], "exact": "RTX-PRO-6000"},
  "mi300x": {"alone": ["MI300X"], "exact": "MI300X"},
  "instinct-mi300x-oam": {"alone": ["MI300X"], "exact": "MI300X"},
  "tpu-v5-lite-podslice": {"alone": ["tpu-v5-lite-podslice"], "exact": "tpu-v5-lite-podslice"},
  "tpu-v5-lite-device": {"alone": ["tpu-v5-lite-podslice"], "exact": "tpu-v5-lite-podslice"},
  "tpu-v5e": {"alone": ["tpu-v5-lite-podslice"], "exact": "tpu-v5-lite-podslice"}
}
{{- end }}

{{- define "usher.caseFolds" -}}
{"\u00b5": "\u03bc", "\u00df": "ss", "\u0130": "i\u0307", "\u0149": "\u02bcn", "\u017f": "s", "\u01f0": "j\u030c", "\u0345": "\u03b9", "\u0390": "\u03b9\u0308\u0301", "\u03b0": "\u03c5\u0308\u0301", "\u03c2": "\u03c3", "\u03d0": "\u03b2", "\u03d1": "\u03b8", "\u03d5": "\u03c6", "\u03d6": "\u03c0", "\u03f0": "\u03ba", "\u03f1": "\u03c1", "\u03f5": "\u03b5", "\u0587": "\u0565\u0582", "\u1c80": "\u0432", "\u1c81": "\u0434", "\u1c82": "\u043e", "\u1c83": "\u0441", "\u1c84": "\u0442", "\u1c85": "\u0442", "\u1c86": "\u044a", "\u1c87": "\u0463", "\u1c88": "\ua64b", "\u1e96": "h\u0331", "\u1e97": "t\u0308", "\u1e98": "w\u030a", "\u1e99": "y\u030a", "\u1e9a": "a\u02be", "\u1e9b": "\u1e61", "\u1e9e": "ss", "\u1f50": "\u03c5\u0313", "\u1f52": "\u03c5\u0313\u0300", "\u1f54": "\u03c5\u0313\u0301", "\u1f56": "\u03c5\u0313\u0342", "\u1f80": "\u1f00\u03b9", "\u1f81": "\u1f01\u03b9", "\u1f82": "\u1f02\u03b9", "\u1f83": "\u1f03\u03b9", "\u1f84": "\u1f04\u03b9", "\u1f85": "\u1f05\u03b9", "\u1f86": "\u1f06\u03b9", "\u1f87": "\u1f07\u03b9", "\u1f88": "\u1f00\u03b9", "\u1f89": "\u1f01\u03b9", "\u1f8a": "\u1f02\u03b9", "\u1f8b": "\u1f03\u03b9", "\u1f8c": "\u1f04\u03b9", "\u1f8d": "\u1f05\u03b9", "\u1f8e": "\u1f06\u03b9", "\u1f8f": "\u1f07\u03b9", "\u1f90": "\u1f20\u03b9", "\u1f91": "\u1f21\u03b9", "\u1f92": "\u1f22\u03b9", "\u1f93": "\u1f23\u03b9", "\u1f94": "\u1f24\u03b9", "\u1f95": "\u1f25\u03b9", "\u1f96": "\u1f26\u03b9", "\u1f97": "\u1f27\u03b9", "\u1f98": "\u1f20\u03b9", "\u1f99": "\u1f21\u03b9", "\u1f9a": "\u1f22\u03b9", "\u1f9b": "\u1f23\u03b9", "\u1f9c": "\u1f24\u03b9", "\u1f9d": "\u1f25\u03b9", "\u1f9e": "\u1f26\u03b9", "\u1f9f": "\u1f27\u03b9", "\u1fa0": "\u1f60\u03b9", "\u1fa1": "\u1f61\u03b9", "\u1fa2": "\u1f62\u03b9", "\u1fa3": "\u1f63\u03b9", "\u1fa4": "\u1f64\u03b9", "\u1fa5": "\u1f65\u03b9", "\u1fa6": "\u1f66\u03b9", "\u1fa7": "\u1f67\u03b9", "\u1fa8": "\u1f60\u03b9", "\u1fa9": "\u1f61\u03b9", "\u1faa": "\u1f62\u03b9", "\u1fab": "\u1f63\u03b9", "\u1fac": "\u1f64\u03b9", "\u1fad": "\u1f65\u03b9", "\u1fae": "\u1f66\u03b9", "\u1faf": "\u1f67\u03b9", "\u1fb2": "\u1f70\u03b9", "\u1fb3": "\u03b1\u03b9", "\u1fb4": "\u03ac\u03b9", "\u1fb6": "\u03b1\u0342", "\u1fb7": "\u03b1\u0342\u03b9", "\u1fbc": "\u03b1\u03b9", "\u1fbe": "\u03b9", "\u1fc2": "\u1f74\u03b9", "\u1fc3": "\u03b7\u03b9", "\u1fc4": "\u03ae\u03b9", "\u1fc6": "\u03b7\u0342", "\u1fc7": "\u03b7\u0342\u03b9", "\u1fcc": "\u03b7\u03b9", "\u1fd2": "\u03b9\u0308\u0300", "\u1fd3": "\u03b9\u0308\u0301", "\u1fd6": "\u03b9\u0342", "\u1fd7": "\u03b9\u0308\u0342", "\u1fe2": "\u03c5\u0308\u0300", "\u1fe3": "\u03c5\u0308\u0301", "\u1fe4": "\u03c1\u0313", "\u1fe6": "\u03c5\u0342", "\u1fe7": "\u03c5\u0308\u0342", "\u1ff2": "\u1f7c\u03b9", "\u1ff3": "\u03c9\u03b9", "\u1ff4": "\u03ce\u03b9", "\u1ff6": "\u03c9\u0342", "\u1ff7": "\u03c9\u0342\u03b9", "\u1ffc": "\u03c9\u03b9", "\ufb00": "ff", "\ufb01": "fi", "\ufb02": "fl", "\ufb03": "ffi", "\ufb04": "ffl", "\ufb05": "st", "\ufb06": "st", "\ufb13": "\u0574\u0576", "\ufb14": "\u0574\u0565", "\ufb15": "\u0574\u056b", "\ufb16": "\u057e\u0576", "\ufb17": "\u0574\u056d"}
{{- end }}
