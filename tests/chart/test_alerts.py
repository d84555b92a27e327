"""Each alert stays quiet on a healthy server, and fires on its own fault alone."""

import re
import subprocess

import pytest
import yaml

from kueue_usher.diagnosis.stalls import Hang
from tests.chart.rendering import MONITORING

# Series -> its values, one a minute for two hours, in promtool's notation.
HEALTHY = {
    "usher_ready{}": "1x120",
    "usher_reachable{}": "1x120",
    "usher_path_secret{}": "1x120",
    'usher_reviews_total{outcome="denied"}': "0+5x120",
    'usher_reviews_total{outcome="error"}': "3x120",
    'usher_review_duration_seconds_bucket{le="1"}': "0+100x120",
    'usher_review_duration_seconds_bucket{le="5"}': "0+100x120",
    'usher_review_duration_seconds_bucket{le="+Inf"}': "0+100x120",
    'usher_lookups_total{outcome="ok"}': "0+5x120",
    'usher_lookups_total{outcome="failed"}': "3x120",
    "usher_policy_valid{}": "1x120",
    "usher_kueue_installed{}": "1x120",
    'usher_cache_age_seconds{cache="namespaces"}': "20x120",
    "usher_certificate_trusted{}": "1x120",
    "usher_certificate_expiry_timestamp_seconds{}": f"{30 * 86400}x120",
    "usher_local_queues_blocked{}": "0x120",
    "usher_controller_ready{controller}": "1x120",
    'usher_cache_age_seconds{controller,cache="pods"}': "20x120",
    'usher_surveys_total{controller,outcome="ok"}': "0+5x120",
    'usher_surveys_total{controller,outcome="error"}': "3x120",
}
STUCK = 'usher_stuck_runs{{controller,reason="{}"}}'.format
HEALTHY |= {STUCK(each): "0x120" for each in Hang}
FAULTS = {
    "none": ({}, None),
    "a-restart": ({"usher_ready{}": "1x117 0 0 1"}, None),
    "unready": ({"usher_ready{}": "0x120"}, "Down"),
    "gone": ({"usher_ready{}": "1x60 stale"}, "Down"),
    "unreachable": ({"usher_reachable{}": "1x115 0x5"}, "Unreachable"),
    "open": ({"usher_path_secret{}": "0x120"}, "OpenToAnyPod"),
    "errors": ({'usher_reviews_total{outcome="error"}': "0x115 1x5"}, "ReviewErrors"),
    "first-error": ({'usher_reviews_total{outcome="error"}': "_x115 1x5"}, "ReviewErrors"),
    "slow": ({'usher_review_duration_seconds_bucket{le="1"}': "0+90x120"}, "Slow"),
    "lookups": ({'usher_lookups_total{outcome="failed"}': "0+1x120"}, "LookupsFailing"),
    "policy": ({"usher_policy_valid{}": "0x120"}, "PolicyInvalid"),
    "kueue": ({"usher_kueue_installed{}": "0x120"}, "KueueMissing"),
    "cache": ({'usher_cache_age_seconds{cache="namespaces"}': "0+60x120"}, "CacheStale"),
    "trust": ({"usher_certificate_trusted{}": "0x120"}, "CertificateUntrusted"),
    "expiry": ({"usher_certificate_expiry_timestamp_seconds{}": f"{6 * 86400}x120"}, "CertificateExpiring"),
    "queues": ({"usher_local_queues_blocked{}": "2x120"}, "LocalQueuesBlocked"),
    "no-controller": ({"usher_controller_ready{controller}": "1x60 stale"}, "ControllerDown"),
    "cut-off": ({'usher_cache_age_seconds{controller,cache="pods"}': "0+60x120"}, "ControllerStale"),
    "surveys": ({'usher_surveys_total{controller,outcome="error"}': "0x115 1x5"}, "SurveysFailing"),
    "hopeless": ({STUCK(Hang.NEVER_STARTS): "1x120"}, "RunsNeverStart"),
    "idle": ({STUCK(Hang.NO_RUNNING_PODS): "1x120"}, "QuotaHeldIdle"),
    "dead-worker": ({STUCK(Hang.SOME_PODS_DOWN): "1x120"}, "QuotaHeldIdle"),
    "orphans": ({"usher_leftover_devices{controller}": "8x120"}, "DevicesLeftOver"),
    "not-admitted": ({STUCK(Hang.NOT_ADMITTED): "1x120"}, "RunsNotAdmitted"),
    "no-workload": ({STUCK(Hang.NO_WORKLOAD): "1x120"}, "RunsWithoutWorkload"),
}


@pytest.fixture(scope="module")
def rendered(render):
    return render(MONITORING)


def test_every_alert_has_a_fault_here(rendered):
    (group,) = rendered.find("PrometheusRule")["spec"]["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {
        f"KueueUsher{alert}" for _, alert in FAULTS.values() if alert
    }


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fires_its_alert(tools, rendered, tmp_path, fault):
    series, alert = FAULTS[fault]

    def add_job(name):
        """The Prometheus Operator names a job after its Service."""
        component = "controller" if "{controller" in name else None
        job = rendered.find("Service", component)["metadata"]["name"]
        return re.sub(r"\{(controller,?)?", f'{{job="{job}",', name)

    test = {
        "interval": "1m",
        "input_series": [
            {"series": add_job(name), "values": values} for name, values in (HEALTHY | series).items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "2h",
                "exp_samples": [{"labels": f'{{alertname="KueueUsher{alert}"}}', "value": 1}]
                if alert
                else [],
            }
        ],
    }
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rendered.find("PrometheusRule")["spec"]))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    command = [tools.promtool, "test", "rules", tmp_path / "test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_controller_that_is_off_has_no_alerts(render):
    rule = render(MONITORING | {"controller": {"enabled": False}}).find("PrometheusRule")
    assert "KueueUsherDown" in str(rule)
    assert "-controller" not in str(rule)


def test_the_service_monitor_scrapes_the_metrics_port(rendered):
    service, monitor = rendered.find("Service"), rendered.find("ServiceMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    ports = {port["name"]: port["port"] for port in service["spec"]["ports"]}
    assert [ports[endpoint["port"]] for endpoint in monitor["endpoints"]] == [8080]
