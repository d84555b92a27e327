"""The commands that the chart runs: `serve` and `controller`."""

from datetime import timedelta
from typing import Annotated, Any, Literal

import typer

from kueue_usher.policy.scalars import parse_duration


def _flag(name: str, description: str, **settings: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar=f"USHER_{name.upper().replace('-', '_')}", help=description, **settings
    )


def _read_duration(text: str, name: str) -> timedelta:
    try:
        return timedelta(seconds=parse_duration(text))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=name) from None


_CertSource = Literal["self", "cert-manager", "secret"]
_FailurePolicy = Literal["Fail", "Ignore"]
_LogLevel = Literal["debug", "info", "warning", "error"]
_Host = Annotated[str, _flag("host", "The address to listen on. By default, every one.")]
_MetricsPort = Annotated[int, _flag("metrics-port", "HTTP, for metrics and probes.", min=1, max=65535)]
_Namespace = Annotated[str, _flag("namespace", "The namespace of the installation.")]
_PolicyConfigMap = Annotated[str, _flag("policy-configmap", "The policy's ConfigMap.")]
_KueueNamespace = Annotated[str, _flag("kueue-namespace", "Where Kueue runs.")]
_KueueConfigMap = Annotated[str, _flag("kueue-configmap", "Kueue's own ConfigMap.")]


def serve(
    host: _Host = "",
    port: Annotated[int, _flag("port", "HTTPS, for reviews.", min=1, max=65535)] = 9443,
    metrics_port: _MetricsPort = 8080,
    namespace: _Namespace = "usher-system",
    policy_configmap: _PolicyConfigMap = "kueue-usher",
    service: Annotated[str, _flag("service", "The Service that the certificate names.")] = "kueue-usher",
    webhook_configuration: Annotated[
        str, _flag("webhook-configuration", "The MutatingWebhookConfiguration.")
    ] = "00-kueue-usher",
    cert_secret: Annotated[str, _flag("cert-secret", "The certificate's Secret.")] = "kueue-usher-tls",
    cert_source: Annotated[_CertSource, _flag("cert-source", "Who fills that Secret.")] = "self",
    cert_lifetime: Annotated[str, _flag("cert-lifetime", "Of a certificate that we issue.")] = "90d",
    ca_lifetime: Annotated[str, _flag("ca-lifetime", "Of a CA that we issue.")] = "3650d",
    client_ca: Annotated[
        str, _flag("client-ca", "PEM text. Clients must show a certificate of this CA.")
    ] = "",
    client_names: Annotated[
        str, _flag("client-names", "The common names that it may have, with commas.")
    ] = "",
    failure_policy: Annotated[
        _FailurePolicy, _flag("failure-policy", "What to answer when we cannot decide.", case_sensitive=False)
    ] = "Fail",
    drain_seconds: Annotated[float, _flag("drain-seconds", "How long to serve after SIGTERM.", min=0)] = 5,
    kueue_namespace: _KueueNamespace = "kueue-system",
    kueue_configmap: _KueueConfigMap = "kueue-manager-config",
    log_level: Annotated[_LogLevel, _flag("log-level", "Reviews are info.", case_sensitive=False)] = "info",
) -> None:
    """Run the webhook. It uses KUBECONFIG when that is set, and else the pod's service account."""
    from kueue_usher.cluster.live import ObjectName
    from kueue_usher.kube.api import Api
    from kueue_usher.server.process import run_process
    from kueue_usher.server.replica import Replica, ReplicaOptions
    from kueue_usher_certs.secret import CertificateSettings

    names = tuple(name.strip() for name in client_names.split(",") if name.strip())
    if names and not client_ca:
        raise typer.BadParameter(
            "it needs --client-ca, or no client would show a name", param_hint="--client-names"
        )

    def build(api: Api) -> Replica:
        certificates = CertificateSettings(
            source=cert_source,
            namespace=namespace,
            secret=cert_secret,
            service=service,
            webhook_configuration=webhook_configuration,
            lifetime=_read_duration(cert_lifetime, "--cert-lifetime"),
            ca_lifetime=_read_duration(ca_lifetime, "--ca-lifetime"),
        )
        options = ReplicaOptions(
            host=host or None,
            port=port,
            metrics_port=metrics_port,
            policy=ObjectName(namespace, policy_configmap),
            kueue_config=ObjectName(kueue_namespace, kueue_configmap),
            certificates=certificates,
            client_ca=client_ca,
            client_names=names,
            fail_open=failure_policy == "Ignore",
            drain_seconds=drain_seconds,
        )
        return Replica(api, options)

    if not run_process(build, log_level):
        raise typer.Exit(1)


def controller(
    host: _Host = "",
    metrics_port: _MetricsPort = 8080,
    namespace: _Namespace = "usher-system",
    policy_configmap: _PolicyConfigMap = "kueue-usher",
    kueue_namespace: _KueueNamespace = "kueue-system",
    kueue_configmap: _KueueConfigMap = "kueue-manager-config",
    name: Annotated[
        str, _flag("name", "Its ClusterRole, which owns what it publishes.")
    ] = "kueue-usher-controller",
    stuck_after: Annotated[
        str, _flag("stuck-after", "How long a run may hold quota with no running pod, or lack a Workload.")
    ] = "10m",
    fail_timed_out_jobs: Annotated[
        bool, _flag("fail-timed-out-jobs", "Fail a job that has passed its time limit.")
    ] = False,
    metrics_per_user: Annotated[bool, _flag("metrics-per-user", "Count device-seconds by user too.")] = False,
    trust_scrapers: Annotated[bool, _flag("trust-scrapers", "Show device-seconds to any caller.")] = False,
    log_level: Annotated[_LogLevel, _flag("log-level", "Events are debug.", case_sensitive=False)] = "info",
) -> None:
    """Run the controller, which tells users why their runs wait. It finds the cluster as `serve` does."""
    from kueue_usher.cluster.live import ObjectName
    from kueue_usher.server.controller import ControllerOptions, ControllerProcess
    from kueue_usher.server.process import run_process

    options = ControllerOptions(
        host=host or None,
        metrics_port=metrics_port,
        policy=ObjectName(namespace, policy_configmap),
        kueue_config=ObjectName(kueue_namespace, kueue_configmap),
        name=name,
        stuck_after=_read_duration(stuck_after, "--stuck-after"),
        fail_timed_out_jobs=fail_timed_out_jobs,
        metrics_per_user=metrics_per_user,
        trust_scrapers=trust_scrapers,
    )
    if not run_process(lambda api: ControllerProcess(api, options), log_level):
        raise typer.Exit(1)
