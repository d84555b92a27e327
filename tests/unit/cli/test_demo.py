import subprocess
import sys


def test_the_demo_shows_each_outcome_on_one_screen(tmp_path):
    command = [sys.executable, "-m", "kueue_usher", "demo"]
    lines = subprocess.run(
        command, cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout.splitlines()
    assert len(lines) <= 36
    assert max(map(len, lines)) <= 100
    text = " ".join(" ".join(lines).split())
    assert text.count("pod-group-total-count=4") == 1
    for shown in (
        "max-exec-time-seconds=43200",
        "pool=h100",
        "priority-class=high",
        'did you mean "main"',
        "never",
    ):
        assert shown in text
