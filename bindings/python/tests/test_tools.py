import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import rdmalab
import tomllib

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_link_calculators_answer():
    assert rdmalab.link.rate("4X HDR")["data_gbps"] == 200
    assert 0 < rdmalab.link.fec(code="rs544", ber=2.4e-4)["post_fec_ber"] < 1e-12
    assert rdmalab.link.budget(EXAMPLES / "budgets/nearly-full.toml")
    assert rdmalab.link.train() and rdmalab.link.eye() and rdmalab.link.limits()
    with pytest.raises(rdmalab.InputError, match="--bre"):
        rdmalab.link.fec(bre=1e-4)


def test_the_field_tools_take_files_and_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reading = min((EXAMPLES / "readings").iterdir())
    assert (
        rdmalab.doctor(reading)["verdict"] == rdmalab.doctor(text=reading.read_text())["verdict"] != "unknown"
    )
    assert rdmalab.fabric_check(EXAMPLES / "dumps/ring.net", engine="minhop")["routing"]["credit_loop"]
    assert rdmalab.switch_check(EXAMPLES / "switch/config_db.json")["findings"][0]["severity"] == "problem"
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::rdmalab.InputWarning")
def test_the_schema_takes_every_example_and_no_typo():
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "rdmalab", "schema"]))
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for path in EXAMPLES.glob("*.toml"):
        validator.validate(tomllib.loads(path.read_text()))
    for run in rdmalab.compare("small-message").values():
        validator.validate(tomllib.loads(run.resolved))
    for typo in ["sede = 1", "fabric.roce.mut = 1", "fabric.kind = 'rocky'", "traffic = [{ size = true }]"]:
        assert not validator.is_valid(tomllib.loads(typo))
