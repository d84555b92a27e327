"""The controller, run from the chart's own arguments with its own service account."""

VALUES = {"policy": {"defaults": {"queue": "main"}}}


def test_it_starts_with_the_charts_permissions_and_stops_on_a_signal(release):
    controller = release.start_controller()
    assert controller.read_metric("usher_controller_ready") == 1
    assert controller.stop() == 0
    assert [each for each in release.read_requests("controller") if each.status == 403] == []
    assert [line for line in controller.read_logs() if line["level"] != "info"] == []
