"""Our reader against Helm's own."""

import json

import pytest

from kueue_usher.documents import read_document
from tests.harness.process import run

SCALARS = """
y Y n N yes No ON off oN true TRUE tRUE ~ null Null nULL = 2024-01-31 2024-01-31T10:00:00Z 12:30 1:2:3
0 -0 +1 010 08 0o17 0x1F 0X1f -0x1 0b11 1_000 _1 1_ 0x_1 1e3 1E+3 1e-3 1.0 1. .5 -.5 +.5 1.5e 1e999 . + 1.2.3
.5_ ._1 .2_5 .2__5 .5e1_0 .5_e1 .5e_1 +.5_ -._1 1._5
500m 1Gi 0123456789 "1" 'on'
"""
TEXT = f"""
scalars: [{", ".join(SCALARS.split())}]
tagged: [!!str 1, !!int "2", !!float 3, !custom 4]
keys: {{1: a, on: b, 1.5: c, 010: d, 2024-01-31: e}}
twice: {{a: {{p: 1}}, a: {{q: 2}}}}
base: &base {{p: 1, q: 1}}
other: &other {{p: 2, r: 2}}
overridden: {{<<: *base, q: 3}}
overriding: {{q: 3, <<: *base}}
both: {{<<: [*base, *other]}}
"""


@pytest.mark.parametrize("helm", ["helm", "helm3"])
def test_a_file_means_to_us_what_it_means_to_helm(tools, tmp_path, helm):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "templates" / "echo.yaml").write_text("{{ toJson .Values }}")
    printed = run([getattr(tools, helm), "template", tmp_path, "--values=-"], input=TEXT).stdout
    assert read_document(TEXT, "values") == json.loads(printed[printed.index("{") :])
