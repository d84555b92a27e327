"""`kueue-usher demo`."""


def demo() -> None:
    """Show the webhook at work on example runs. It needs no cluster, and listens only on loopback."""
    import asyncio

    from kueue_usher.cli.terminal import make_console
    from kueue_usher.demo.report import print_report
    from kueue_usher.demo.stage import submit_runs

    print_report(make_console(), asyncio.run(submit_runs()))
