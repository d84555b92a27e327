"""The real Kueue's verdicts on generated cases, kept as data so that a unit test can replay them.

    recording = Recording("capacity", cases)    # Case's name -> all that Kueue is given for it, as JSON data.
    recording.confirm(verdicts)                 # In the test with the real Kueue.
    verdicts = recording.replay()               # In the unit test.

A verdict is any JSON value that is the same on every run.
"""

import hashlib
import json
import os
from pathlib import Path

from tests.harness import crds

FOLDER = Path(__file__).parents[1] / "unit" / "recordings"
_ADVICE = "To record again, run the test that has the real Kueue with USHER_TEST_RECORD=1 (docs/testing.md)."


class Recording:
    def __init__(self, name, cases, folder=FOLDER):
        self._path = folder / f"{name}.json"
        self._digests = {
            case: hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12]
            for case, given in cases.items()
        }

    def replay(self):
        """Return the verdicts by case. Fail unless they were recorded for exactly these cases."""
        assert self._path.exists(), f"{self._path.name} does not exist. {_ADVICE}"
        cases = json.loads(self._path.read_text())["cases"]
        self._compare({case: digest for case, (digest, _) in cases.items()}, self._digests, "cases")
        return {case: verdict for case, (_, verdict) in cases.items()}

    def confirm(self, verdicts):
        """Fail unless these are the recorded verdicts. With USHER_TEST_RECORD set, record them first."""
        if os.environ.get("USHER_TEST_RECORD"):
            self.write(verdicts, crds.find_upstream("kueue").name.removeprefix("kueue-"))
        self._compare(self.replay(), json.loads(json.dumps(verdicts)), "verdicts")

    def write(self, verdicts, kueue_version):
        """One line for each case, so that a diff names those that changed."""
        lines = ",\n".join(
            f"  {json.dumps(case)}: {json.dumps([digest, verdicts[case]], sort_keys=True)}"
            for case, digest in self._digests.items()
        )
        self._path.write_text(f'{{"kueue": {json.dumps(kueue_version)}, "cases": {{\n{lines}\n}}}}\n')

    def _compare(self, recorded, found, what):
        changed = [
            case
            for case in recorded | found
            if case not in recorded or case not in found or recorded[case] != found[case]
        ]
        assert not changed, (
            f"{len(changed)} {what} differ from those in {self._path.name}, such as {changed[:5]}. {_ADVICE}"
        )
