import pytest
import rdmalab

SCENARIO = {
    "topology": {"kind": "leaf-spine", "leaves": 2, "spines": 4, "hosts_per_leaf": 4},
    "traffic": [{"pattern": "permutation", "size": "2MB"}],
}


def test_explain_measures_a_fault():
    fault = {"fault": [{"kind": "degrade", "link": "h1 -- leaf*", "factor": 0.1}]}
    result = rdmalab.explain(SCENARIO, fault, seeds=3)
    slow, healthy = (rdmalab.run(SCENARIO, settings).summary["end_us"] for settings in (fault, {}))
    assert (result.time_us, result.causes[0]["kind"]) == (slow, "degraded-link")
    assert result.causes[0]["cost_us"] == pytest.approx(slow - healthy)
    assert "degraded-link" in repr(result) and "degraded-link" in result.html()


def test_tune_gives_settings_that_run_takes(tmp_path):
    result = rdmalab.tune(
        SCENARIO, runs=16, fix="fabric.dcqcn", free={"fabric.mtu": [2048, 4096]}, out=tmp_path
    )
    assert result.after_us < result.before_us
    assert rdmalab.run(SCENARIO, result.settings).summary["end_us"] == result.after_us
    assert result.files["config_db.json"] == (tmp_path / "config_db.json").read_text()
    with pytest.raises(rdmalab.InputError, match="goal"):
        rdmalab.tune(SCENARIO, goal="speed")
