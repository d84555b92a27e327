"""The commands that the chart runs: `serve` and `controller`."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

import typer

from kueue_usher.policy.scalars import parse_duration


class CertSource(StrEnum):
    SELF = "self"
    CERT_MANAGER = "cert-manager"
    SECRET = "secret"


class FailurePolicy(StrEnum):
    FAIL = "Fail"
    IGNORE = "Ignore"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def flag(name: str, description: str, **settings: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar=f"USHER_{name.upper().replace('-', '_')}", help=description, **settings
    )


def read_duration(text: str, name: str) -> timedelta:
    try:
        return timedelta(seconds=parse_duration(text))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=name) from None


def serve(
    host: Annotated[str, flag("host", "The address to listen on. By default, every one.")] = "",
    port: Annotated[int, flag("port", "HTTPS, for reviews.", min=1, max=65535)] = 9443,
    metrics_port: Annotated[
        int, flag("metrics-port", "HTTP, for metrics and probes.", min=1, max=65535)
    ] = 8080,
    namespace: Annotated[str, flag("namespace", "The namespace of the installation.")] = "usher-system",
    policy_configmap: Annotated[str, flag("policy-configmap", "The policy's ConfigMap.")] = "kueue-usher",
    service: Annotated[str, flag("service", "The Service that the certificate names.")] = "kueue-usher",
    webhook_configuration: Annotated[
        str, flag("webhook-configuration", "The MutatingWebhookConfiguration.")
    ] = "00-kueue-usher",
    cert_secret: Annotated[str, flag("cert-secret", "The certificate's Secret.")] = "kueue-usher-tls",
    cert_source: Annotated[CertSource, flag("cert-source", "Who fills that Secret.")] = CertSource.SELF,
    cert_lifetime: Annotated[str, flag("cert-lifetime", "Of a certificate that we issue.")] = "90d",
    ca_lifetime: Annotated[str, flag("ca-lifetime", "Of a CA that we issue.")] = "3650d",
    client_ca: Annotated[
        str, flag("client-ca", "PEM text. Clients must show a certificate of this CA.")
    ] = "",
    client_names: Annotated[
        str, flag("client-names", "The common names that it may have, with commas.")
    ] = "",
    failure_policy: Annotated[
        FailurePolicy, flag("failure-policy", "What to answer when we cannot decide.", case_sensitive=False)
    ] = FailurePolicy.FAIL,
    drain_seconds: Annotated[float, flag("drain-seconds", "How long to serve after SIGTERM.", min=0)] = 5,
    kueue_namespace: Annotated[str, flag("kueue-namespace", "Where Kueue runs.")] = "kueue-system",
    kueue_configmap: Annotated[
        str, flag("kueue-configmap", "Kueue's own ConfigMap.")
    ] = "kueue-manager-config",
    log_level: Annotated[
        LogLevel, flag("log-level", "Reviews are info.", case_sensitive=False)
    ] = LogLevel.INFO,
) -> None:
    """Run the webhook. It uses KUBECONFIG when that is set, and else the pod's service account."""
    import logging

    import uvloop

    from kueue_usher.cluster.live import ObjectName
    from kueue_usher.kube.api import ApiError, connect
    from kueue_usher.kube.library import skip_generated_code
    from kueue_usher.server.logs import configure_logging
    from kueue_usher.server.replica import Options, Replica
    from kueue_usher_certs import CertificateError, CertificateSettings

    names = tuple(name.strip() for name in client_names.split(",") if name.strip())
    if names and not client_ca:
        raise typer.BadParameter(
            "it needs --client-ca, or no client would show a name", param_hint="--client-names"
        )

    async def run() -> None:
        certificates = CertificateSettings(
            source=cert_source.value,
            namespace=namespace,
            secret=cert_secret,
            service=service,
            webhook_configuration=webhook_configuration,
            lifetime=read_duration(cert_lifetime, "--cert-lifetime"),
            ca_lifetime=read_duration(ca_lifetime, "--ca-lifetime"),
        )
        options = Options(
            host=host or None,
            port=port,
            metrics_port=metrics_port,
            policy=ObjectName(namespace, policy_configmap),
            kueue_config=ObjectName(kueue_namespace, kueue_configmap),
            certificates=certificates,
            client_ca=client_ca,
            client_names=names,
            fail_open=failure_policy is FailurePolicy.IGNORE,
            drain_seconds=drain_seconds,
        )
        async with connect() as api:
            await Replica(api, options).run()

    configure_logging(log_level)
    skip_generated_code()
    try:
        uvloop.run(run())
    except* (ApiError, CertificateError, OSError) as errors:
        logging.getLogger(__name__).error("cannot serve: %s", errors.exceptions[0])
        raise typer.Exit(1) from None


def controller(
    host: Annotated[str, flag("host", "The address to listen on. By default, every one.")] = "",
    metrics_port: Annotated[
        int, flag("metrics-port", "HTTP, for metrics and probes.", min=1, max=65535)
    ] = 8080,
    namespace: Annotated[str, flag("namespace", "The namespace of the installation.")] = "usher-system",
    policy_configmap: Annotated[str, flag("policy-configmap", "The policy's ConfigMap.")] = "kueue-usher",
    kueue_namespace: Annotated[str, flag("kueue-namespace", "Where Kueue runs.")] = "kueue-system",
    kueue_configmap: Annotated[
        str, flag("kueue-configmap", "Kueue's own ConfigMap.")
    ] = "kueue-manager-config",
    stuck_after: Annotated[
        str, flag("stuck-after", "How long a run may hold quota with no running pod, or lack a Workload.")
    ] = "10m",
    fail_timed_out_jobs: Annotated[
        bool, flag("fail-timed-out-jobs", "Fail a Job or JobSet that has passed its time limit.")
    ] = False,
    log_level: Annotated[
        LogLevel, flag("log-level", "Events are debug.", case_sensitive=False)
    ] = LogLevel.INFO,
) -> None:
    """Run the controller, which tells users why their runs wait. It finds the cluster as `serve` does."""
    import logging

    import uvloop

    from kueue_usher.cluster.live import ObjectName
    from kueue_usher.controllers.loop import ManagerOptions
    from kueue_usher.kube.api import ApiError, connect
    from kueue_usher.kube.library import skip_generated_code
    from kueue_usher.server.controller import Manager
    from kueue_usher.server.logs import configure_logging

    options = ManagerOptions(
        host=host or None,
        metrics_port=metrics_port,
        policy=ObjectName(namespace, policy_configmap),
        kueue_config=ObjectName(kueue_namespace, kueue_configmap),
        stuck_after=read_duration(stuck_after, "--stuck-after"),
        fail_timed_out_jobs=fail_timed_out_jobs,
    )

    async def run() -> None:
        async with connect() as api:
            await Manager(api, options).run()

    configure_logging(log_level)
    skip_generated_code()
    try:
        uvloop.run(run())
    except* (ApiError, OSError) as errors:
        logging.getLogger(__name__).error("cannot run: %s", errors.exceptions[0])
        raise typer.Exit(1) from None
