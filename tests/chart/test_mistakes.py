"""A mistaken value fails the install and `explain --values` alike, and the message names it."""

import re

import pytest
import yaml

from kueue_usher.chart.checks import build_installable_values
from kueue_usher.documents import read_documents
from tests.chart.rendering import RenderError
from tests.harness.manifests import job
from tests.unit.commands.explain.commands import run

H100 = "policy: {accelerators: {H100: {pools: [{name: reserved, quota: 64}, {name: spot}]}}}\n"
TAS = "levels: [example.com/rack], accelerator: gpu=yes"
LONG = "a" * 320 + "/rack"

# Values -> what the message must hold. Helm's versions write a path with dots or with slashes.
AGAINST_THE_SCHEMA = {
    "replicas: 3": ["replicas"],
    "policy: {defaults: {queu: main}}": ["defaults", "queu"],
    "policy: {defaults: {queue: Main}}": ["defaults", "queue"],
    "policy: {defaults: {maxRunTime: 90}}": ["maxRunTime"],
    "policy: {defaults: {onProblem: ignore}}": ["onProblem", "warn"],
    "policy: {rules: [{match: {kinds: Jobs}}]}": ["kinds", "JobSet"],
    "policy: {rules: [{match: {submitters: [airflow]}}]}": ["submitters", "flyte"],
    "policy: {accelerators: {H100: {nodeLabels: {gpu: true}}}}": ["gpu", "string"],
    "policy: {accelerators: {H 100: {}}}": ["H 100"],
    "policy: {accelerators: {A: {node: {cpu: lots}}}}": ["node", "cpu"],
    "policy: {defaults: {pool: []}}": ["pool"],
    "policy: {localQueues: [{name: main}]}": ["localQueues", "clusterQueue"],
    "kueue: {clusterQueues: {a: {quota: {cpu: lots}}}}": ["quota", "cpu"],
    "kueue: {clusterQueues: {a: {quota: {cpu: -1}}}}": ["quota", "cpu"],
    "kueue: {clusterQueues: {a: {borrowingLimit: 4}}}": ["borrowingLimit", "0"],
    "policy: {rules: [{match: {queues: debug}, queue: main}]}": ["rules", "queue"],
    "kueue: {priorityClasses: {high: 1.5}}": ["high", "integer"],
    "tas: {levels: [a, a], accelerator: gpu=yes}": ["levels"],
    "tas: {levels: [a], accelerator: gpu}": ["accelerator"],
    "webhook: {timeoutSeconds: 31}": ["timeoutSeconds", "30"],
    "kueue: {clusterQueues: {main: null}}": ["main"],
    "policy: {rules: [{match: null}]}": ["match"],
    "kueue: {flavorNames: {H100: mine}}": ["flavorNames", "usher-"],
    "certificates: {source: acme}": ["source", "cert-manager"],
}

# Values -> how the message starts.
ACROSS_FIELDS = {
    "policy:": "policy: is empty",
    "kueue: {remote: null}": "kueue.remote: is empty",
    "policy: {trustedUsers: null}": "policy.trustedUsers: is empty",
    "policy: {defaults: {maxRunTime: 0h0m}}": 'policy.defaults.maxRunTime: "0h0m" is out of range',
    "policy: {rules: [{}, {maxRunTime: 9999w}]}": 'policy.rules[1].maxRunTime: "9999w" is out of range',
    "policy: {defaults: {allowedRunTime: 0s}}": 'policy.defaults.allowedRunTime: "0s" is out of range',
    "policy: {rules: [{name: a}, {name: a}]}": 'policy.rules[1].name: "a" clashes with policy.rules[0].name',
    "policy: {defaults: {accelerator: H200}, accelerators: {H100: {}}}": (
        'policy.defaults.accelerator: "H200"'
    ),
    "policy: {accelerators: {A: {aliases: [big]}, B: {aliases: [NVIDIA_Big]}}}": (
        'policy.accelerators.B.aliases: "NVIDIA_Big" already means A'
    ),
    H100 + "kueue: {clusterQueues: {a: {}}, flavorNames: {H100: usher-h100}}": (
        "kueue.flavorNames.H100: the chart makes no flavor for a pool of this name; use one of: H100/reserved"
    ),
    H100 + "kueue: {clusterQueues: {a: {}}, flavorNames: {H100/spot: usher-h100-reserved}}": (
        'policy.accelerators.H100.pools[1]: "usher-h100-reserved" clashes with'
    ),
    "{kueue: {clusterQueues: {a: {retired: true}}}, policy: {localQueues: [{name: m, clusterQueue: a}]}}": (
        'policy.localQueues[0].clusterQueue: "a" is retired'
    ),
    "policy: {defaults: {pool: spot}}": 'policy.defaults.pool: "spot" is not among the pools (none)',
    "policy: {accelerators: {A: {pool: [a, b], pools: [{name: a}]}, B: {pools: [{name: b}]}}}": (
        'policy.accelerators.A.pool: "b" is not among the pools (a)'
    ),
    "policy: {accelerators: {A: {pools: [{name: a, node: {cpu: 1.0e+300}}]}}}": (
        "policy.accelerators.A.pools[0].node.cpu: 1e+300 is not"
    ),
    "policy: {accelerators: {H100: {}, h100: {}}}": 'policy.accelerators.h100: "h100" already means H100',
    "policy: {accelerators: {A: {quota: 1, pools: [{name: a}]}}}": (
        "policy.accelerators.A.quota: an accelerator with"
    ),
    "policy: {accelerators: {A: {pools: [{name: a, quota: 1.5}]}}}": (
        "policy.accelerators.A.pools[0].quota: 1.5 is"
    ),
    "policy: {accelerators: {A: {tolerations: [{key: a, operator: Exists, value: b}]}}}": (
        "policy.accelerators.A.tolerations[0].value: the operator Exists"
    ),
    "policy: {accelerators: {A: {tolerations: [{effect: NoSchedule}]}}}": (
        "policy.accelerators.A.tolerations[0].key"
    ),
    "policy: {accelerators: {A: {pools: [{name: a}, {name: a}]}}}\nkueue: {clusterQueues: {q: {}}}": (
        'policy.accelerators.A.pools[1]: "usher-a-a" clashes with policy.accelerators.A.pools[0]'
    ),
    H100 + "kueue: {clusterQueues: {a: {quota: {H100/reserved: 48}}, b: {quota: {H100/reserved: '17'}}}}": (
        "kueue.clusterQueues: the shares of H100/reserved add up to 65, "
        "but policy.accelerators.H100.pools[0].quota is 64"
    ),
    "policy: {accelerators: {A: {quota: 0}}}\nkueue: {clusterQueues: {a: {quota: {A: 1}}}}": (
        "kueue.clusterQueues: the shares of A add up to 1"
    ),
    H100 + "kueue: {clusterQueues: {a: {quota: {H100/reserve: 1}}}}": (
        "kueue.clusterQueues.a.quota.H100/reserve: no accelerator, pool or resource to limit has this name; "
        "use one of H100/reserved, H100/spot, cpu"
    ),
    H100
    + "kueue: {clusterQueues: {a: {quota: {H100: 1}}}}": "kueue.clusterQueues.a.quota.H100: no accelerator",
    H100 + "kueue: {clusterQueues: {a: {quota: {nvidia.com/gpu: 1}}}}": (
        "kueue.clusterQueues.a.quota.nvidia.com/gpu: no"
    ),
    H100 + "kueue: {clusterQueues: {a: {quota: {H100/spot: 1Gi}}}}": (
        "kueue.clusterQueues.a.quota.H100/spot: 1Gi is not"
    ),
    H100 + "kueue: {clusterQueues: {a: {borrowingLimit: {H100: 1}}}}": (
        "kueue.clusterQueues.a.borrowingLimit.H100: no accelerator"
    ),
    "kueue: {clusterQueues: {a: {}, b: {}}}": (
        "kueue.clusterQueues.b.quota: is missing, and kueue.clusterQueues.a"
    ),
    H100 + "kueue: {clusterQueues: {a: {}}, topologyLevels: [rack]}": (
        "policy.accelerators.H100.pools[0].nodeLabels: is"
    ),
    "kueue: {topologyLevels: [kubernetes.io/hostname, rack]}": (
        "kueue.topologyLevels: kubernetes.io/hostname must"
    ),
    "policy: {defaults: {accelerator: a100}, accelerators: {A100-40GB: {}, A100-80GB: {}}}": (
        'policy.defaults.accelerator: "a100" could be A100-40GB or A100-80GB'
    ),
    'policy: {accelerators: {A: {aliases: ["a\\_ß"]}, B: {aliases: [A-SS]}}}': (
        'policy.accelerators.B.aliases: "A-SS" already means A'
    ),
    f"policy: {{defaults: {{topology: {LONG}}}}}": "policy.defaults.topology: has 325 characters",
    f"tas: {{levels: [{LONG}], accelerator: gpu=yes}}": "tas.topology: has 325 characters",
    "kueue: {clusterQueues: {a: {quota: {cpu: 1.0e+300}}}}": "kueue.clusterQueues.a.quota.cpu: 1e+300 is not",
    f"tas: {{{TAS}, tolerations: [{{key: a, effect: NoExecute, tolerationSeconds: 1.0e+30}}]}}": (
        "tas.tolerations[0].tolerationSeconds: is too large"
    ),
    "kueue: {remote: {quota: {cpu: 1}}}": "kueue.remote.workers: is empty",
    "kueue: {remote: {workers: [{name: a, kubeconfigSecret: a}], quota: {H100: 1}}}": (
        "kueue.remote.quota.H100: no"
    ),
    "kueue: {remote: {workers: [{name: a, kubeconfigSecret: a}, {name: a, kubeconfigSecret: b}]}}": (
        'kueue.remote.workers[1].name: "a" clashes'
    ),
    "kueue: {remote: {workers: [{name: a, kubeconfigSecret: a}]}, clusterQueues: {remote: {}}}": (
        "kueue.clusterQueues.remote: kueue.remote makes"
    ),
    "tas: {levels: [rack]}": "tas.accelerator: is missing",
    "tas: {accelerator: gpu=yes}": "tas.levels: is missing",
    f"tas: {{{TAS}, topology: block}}": 'tas.topology: "block" is not in tas.levels',
    f"tas: {{{TAS}}}\nkueue: {{clusterQueues: {{a: {{}}}}}}": "kueue.clusterQueues: cannot go with `tas`",
    "certificates: {lifetime: 0d}": 'certificates.lifetime: "0d" is out of range',
    "certificates: {caLifetime: 2s}": 'certificates.caLifetime: "2s" leaves no time',
    "certificates: {source: secret}": "certificates.secretName: is missing",
    "certificates: {secretName: mine}": "certificates.secretName: is for a Secret of your own",
    "certificates: {issuerRef: {name: mine}}": "certificates.issuerRef: is for cert-manager",
    "webhook: {clientNames: [apiserver]}": "webhook.clientNames: needs webhook.clientCA",
    "webhook: {clientCA: ca.crt}": "webhook.clientCA: is not a certificate",
    "metrics: {port: 9443}": "metrics.port: is the same as webhook.port",
}


def repeat(item, count):
    return ", ".join(item.replace("#", str(number)) for number in range(count))


def write_entry(fields, kueue="clusterQueues: {q: {}}"):
    return f"policy: {{accelerators: {{A: {{{fields}}}}}}}\nkueue: {{{kueue}}}"


def write_pools(count, extra=0, queue=""):
    kueue = f"clusterQueues: {{q: {{{queue}}}}}, extraResources: [{repeat('a.io/r#', extra)}]"
    return write_entry(f"pools: [{repeat('{name: p#}', count)}]", kueue)


def write_remote(count):
    remote = "workers: [{name: a, kubeconfigSecret: a}], quota: {A0: 1}"
    return f"policy: {{accelerators: {{{repeat('A#: {}', count)}}}}}\nkueue: {{remote: {{{remote}}}}}"


# Kueue's limits: values for a size, the largest size that it takes, and how the message for one more starts.
LIMITS = [
    (
        lambda n: write_entry(f"nodeLabels: {{{repeat('l#: a', n)}}}"),
        8,
        "policy.accelerators.A.nodeLabels: gives",
    ),
    (
        lambda n: write_entry(
            f"nodeLabels: {{l0: b, m: b}}, pools: [{{name: p, nodeLabels: {{{repeat('l#: a', n)}}}}}]"
        ),
        7,
        "policy.accelerators.A.pools[0].nodeLabels: gives a flavor 9 node labels, and Kueue allows 8",
    ),
    (
        lambda n: write_entry(f"pools: [{{name: p}}], tolerations: [{repeat('{key: t#}', n)}]"),
        8,
        "policy.accelerators.A.tolerations: gives a flavor 9 tolerations",
    ),
    (
        lambda n: f"tas: {{{TAS}, tolerations: [{repeat('{key: t#}', n)}]}}",
        4,
        "tas.tolerations: gives a flavor 9",
    ),
    (
        write_pools,
        50,
        "policy.accelerators: a ClusterQueue would have 52 flavors of 10 resources, and Kueue allows "
        "64 flavors and 512 flavor-resource pairs; keep at most 50 pools",
    ),
    (
        lambda n: write_pools(n, extra=6),
        31,
        "policy.accelerators: a ClusterQueue would have 33 flavors of 16",
    ),
    (lambda n: write_pools(1, extra=n), 54, "kueue.extraResources: a ClusterQueue would cover 65 resources"),
    (write_remote, 41, "policy.accelerators: a ClusterQueue would have 43 flavors of 12"),
    (
        lambda n: f"tas: {{{TAS}}}\nkueue: {{extraResources: [{repeat('a.io/r#', n)}]}}",
        51,
        "kueue.extraResources: a ClusterQueue would cover 65 resources",
    ),
]
ACROSS_FIELDS |= {write(most + 1): message for write, most, message in LIMITS}
WITHIN_LIMITS = [
    *(write(most) for write, most, _ in LIMITS),
    write_entry(f"nodeLabels: {{{repeat('l#: a', 9)}}}", kueue=""),  # The chart makes no flavor.
    write_pools(70, queue="spec: {resourceGroups: [{coveredResources: [cpu]}]}"),
]


def read_refusal(render, values):
    with pytest.raises(RenderError) as refusal:
        render(yaml.safe_load(values))
    return str(refusal.value)


@pytest.mark.parametrize("values", AGAINST_THE_SCHEMA)
def test_the_schema_names_a_mistake(render_with_each, values):
    message = read_refusal(render_with_each, values)
    assert "schema" in message
    assert [word for word in AGAINST_THE_SCHEMA[values] if word not in message] == [], message


@pytest.mark.slow
@pytest.mark.parametrize("values", ACROSS_FIELDS)
def test_values_that_do_not_go_together_are_named(render_with_each, values):
    assert f"): {ACROSS_FIELDS[values]}" in read_refusal(render_with_each, values)


@pytest.mark.parametrize("values", [*AGAINST_THE_SCHEMA, *ACROSS_FIELDS])
def test_explain_refuses_the_same_values(tmp_path, values):
    result = run(tmp_path, job(), values=values)
    assert result.exit_code == 2, result.output
    # Helm names a toleration's missing key, and we name the toleration.
    named = AGAINST_THE_SCHEMA.get(values) or [ACROSS_FIELDS[values].partition(":")[0].removesuffix(".key")]
    assert named[0] in re.sub(r'\["(.*?)"\]', r".\1", result.output)


@pytest.mark.slow
@pytest.mark.parametrize("values", WITHIN_LIMITS, ids=range(len(WITHIN_LIMITS)))
def test_what_kueue_takes_is_not_refused(render, values):
    render(yaml.safe_load(values))
    build_installable_values(read_documents(values, "values"))
