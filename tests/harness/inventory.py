"""Nodes, and the other objects that decide whether an admitted pod can run."""


def node(name, labels=(), *, gpus=8, cpu=96, pods=110, taints=()):
    amounts = {"cpu": str(cpu), "memory": "1000Gi", "pods": str(pods)}
    amounts |= {"nvidia.com/gpu": str(gpus)} if gpus else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **dict(labels)}},
        "spec": {"taints": list(taints)},
        "status": {"allocatable": amounts, "capacity": dict(amounts)},
    }


def daemon_set(cpu=0, **pod):
    container = {"name": "main", "image": "agent", "resources": {"requests": {"cpu": str(cpu)}}}
    template = {"metadata": {"labels": {"app": "agent"}}, "spec": {"containers": [container], **pod}}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "agent", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": {"app": "agent"}}, "template": template},
    }


def resource_quota(hard, **spec):
    spec["hard"] = hard
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": spec}


def limit_range(of="Container", **limit):
    spec = {"limits": [{"type": of, **limit}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "bounds"}, "spec": spec}


def runtime_class(name="kata", **fields):
    head = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}}
    return {**head, "handler": name, **fields}
