"""`kueue-usher controller`."""

from typing import Annotated

import typer

from kueue_usher.cli.serve import LogLevel, flag, read_duration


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
    from kueue_usher.kube.api import ApiError, connect
    from kueue_usher.kube.library import skip_generated_code
    from kueue_usher.manager.options import ManagerOptions
    from kueue_usher.manager.process import Manager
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
