"""`kueue-usher demo`."""


def demo() -> None:
    """Show the webhook at work on example runs. It needs no cluster, and listens only on loopback."""
    import asyncio

    from kueue_usher.cli.terminal import make_console
    from kueue_usher.demo.report import print_report
    from kueue_usher.demo.stage import build_source, submit_runs
    from kueue_usher.demo.waiting import ask_why

    source = build_source()
    runs = asyncio.run(submit_runs(source))
    print_report(make_console(), runs, ask_why(source, runs))
