"""The lines of docs/reports.md open a history in ArviZ and pyerrors, whose errors match ours."""

import re
from pathlib import Path

import pytest

from support import needs


@needs("arviz", "pyerrors")
@pytest.mark.slow
def test_documented_lines_give_our_errors(make, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ours = make("outdir=run", "steps.test=1500", "steps.therm=30").run()["samplers"]["eval"]
    text = (Path(__file__).parents[2] / "docs" / "reports.md").read_text()
    names = {}
    exec(re.search(r"```python\n([^`]*import arviz.*?)```", text, re.S)[1], names)
    assert ours["plaqs"]["mean"] == pytest.approx(names["plaquette"].value)
    assert ours["plaqs"]["error"] == pytest.approx(names["plaquette"].dvalue, rel=0.05)
    assert ours["plaqs"]["error"] == pytest.approx(float(names["errors"]["plaqs"]), rel=0.15)
