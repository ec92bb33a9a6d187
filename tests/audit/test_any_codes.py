"""Codes from anywhere: what they leak, what they keep, and the floor."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainer_acvae

pytestmark = pytest.mark.usefixtures("hasty")


def auc(audit, adversary, codes="sampled"):
    wanted = {"adversary": adversary, "codes": codes}
    return max(r["auc"] for r in audit["results"] if wanted.items() <= r.items())


def test_what_is_kept_and_the_floor_have_their_closed_forms():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    site = np.where(rng.random(3000) < 0.8, y, 1 - y)  # so y alone gives an AUC of 0.8
    codes, raw = rng.normal(2 * y)[:, None], np.c_[y, site] + 0.01 * rng.normal(size=(3000, 2))
    audit = chainer_acvae.audit(codes, site, y, raw=raw, held_out=np.arange(3000) >= 1000)
    on_codes, on_raw = (result["accuracy"] for result in audit["kept"]["results"])
    assert on_codes == pytest.approx(stats.norm.cdf(1), abs=0.03) and on_raw == 1
    assert audit["floor"]["auc"] == pytest.approx(0.8, abs=0.03)
    assert audit["rows"]["test"] == 2000 and auc(audit, "extra", "raw") == 1
    assert "target alone reveals nuisance" in audit["verdict"] and "Warning" not in audit["verdict"]
    json.dumps(audit, allow_nan=False)


def test_noise_hides_the_nuisance_and_is_no_success():
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(400, 2))
    audit = chainer_acvae.audit(rng.normal(size=(400, 2)), raw[:, 0] > 0, raw[:, 1] > 0, raw=raw)
    assert audit["verdict"].startswith("Warning: these codes keep little of target")


def test_extra_trees_know_a_group_by_repeated_measurements():
    rng = np.random.default_rng(0)
    centres, group = rng.normal(size=(200, 3)), rng.integers(2, size=200)
    codes = np.repeat(centres, 5, axis=0) + 0.01 * rng.normal(size=(1000, 3))
    audit = chainer_acvae.audit(codes, np.repeat(group, 5))
    assert auc(audit, "extra") > 0.98 and audit["worst"]["sampled"]["adversary"] == "extra"


def test_the_command_audits_a_file_with_several_nuisances_and_new_subjects(
    acvae, refused, tmp_path
):
    rng = np.random.default_rng(0)
    subject, age = np.arange(600) // 40, rng.normal(size=600)
    table = pd.DataFrame(
        {"subject": subject, "age": age, "z0": subject + 0.01 * rng.normal(size=600)}
    )
    table.assign(z1=rng.normal(size=600), height=age * 2, y=age > 0).to_csv(
        tmp_path / "c.csv", index=False
    )
    roles = "--nuisance=subject", "--nuisance=age", "--target=y", "--split-by=subject"
    acvae("audit", tmp_path / "c.csv", *roles, "--codes=z*")
    printed = (tmp_path / "c-audit" / "audit.txt").read_text("utf-8")
    assert "Recovering subject on 60 test rows" in printed and "Recovering age on 120" in printed
    audit = json.loads((tmp_path / "c-audit" / "audit.json").read_text())
    (of_age,) = audit["other_nuisances"]
    assert audit["nuisance"]["new_groups"] and auc(audit, "extra") > 0.99
    assert of_age["worst"]["sampled"]["r2"] < 0.1 < 0.9 < of_age["results"][-1]["r2"]
    assert "name its --nuisance" in refused("audit", tmp_path / "c.csv")
    assert "no column 'u*' for --codes" in refused(
        "audit", tmp_path / "c.csv", *roles, "--codes=u*"
    )


def test_a_frame_gives_several_nuisances_and_the_verdict_compares_with_the_raw_features():
    rng = np.random.default_rng(0)
    site, sex, y = rng.integers(2, size=(3, 200))
    nuisances, codes = pd.DataFrame({"site": site, "sex": sex}), rng.normal(size=(200, 1))
    audit = chainer_acvae.audit(codes, nuisances, y, raw=y + 0.01 * codes[:, 0], quick=True)
    assert [each["nuisance"]["name"] for each in (audit, *audit["other_nuisances"])] == [
        *nuisances,
        "site with sex",
    ]
    assert "(raw features 1.000, guessing" in audit["verdict"] and "little" in audit["verdict"]
