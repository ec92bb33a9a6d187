import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"

pytestmark = pytest.mark.slow


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def follow(acvae, tmp_path, monkeypatch):
    """Makes the table, runs the given commands, and gives what each printed."""
    monkeypatch.chdir(tmp_path)
    exec(blocks("python")[0], {})
    return lambda commands: [acvae(*shlex.split(c.replace("\\\n", ""))[1:]) for c in commands]


def test_the_tutorial_gives_codes_that_keep_health_and_hide_the_site(follow):
    tuned, *_, audited = follow(blocks("sh"))
    assert blocks("text")[0] in tuned and "Warning: nothing" not in tuned
    samples, codes, north = (
        pd.read_csv(f"{name}.csv", dtype={"sample": str}) for name in ("samples", "codes", "north")
    )
    assert list(codes) == ["sample", "diagnosis", *(f"z{n}" for n in range(codes.shape[1] - 2))]
    assert list(codes["sample"]) == list(north["sample"]) == list(samples["sample"])

    def accuracy(frame, labels):
        return cross_val_score(LogisticRegression(), frame - frame.mean(), labels).mean()

    z, markers = codes.filter(regex=r"z\d"), samples.filter(like="marker")
    assert accuracy(markers / 10, samples.site) > 0.95
    assert accuracy(z, samples.site) < 0.4  # chance is a third
    assert accuracy(z, samples.diagnosis) > 0.85
    # Rows from the other sites land on the north site's means, within a tenth of the shift.
    by_site = markers.groupby(samples.site).mean()
    moved = north[list(markers)].groupby(samples.site).mean()
    before, after = ((means - by_site.loc["north"]).abs().max().max() for means in (by_site, moved))
    assert after < 0.1 * before

    leaks = json.loads(Path("runs/mine/audit.json").read_text())["leak"]
    assert leaks["sampled"]["auc"] < 0.65 and min(leaks["mean"]["auc"], leaks["raw"]["auc"]) > 0.8
    assert "The posterior means leak it" in audited
