import contextlib
import json
import os
import signal

import pytest
import rdmalab
from distributed import Client, LocalCluster, WorkerPlugin

SCENARIO = """
topology = { kind = "leaf-spine", leaves = 2, spines = 2, hosts_per_leaf = 4, rate = "100G" }
traffic = [{ pattern = "poisson", cdf = "sizes/cdf.txt", load = 0.3, duration = "500us" }]
"""
VARY = {"fabric.load_balancing": ["ecmp", "caver"], "traffic.0.load": [0.2, 0.4]}


class DiesInItsSecondPoint(WorkerPlugin):
    """Only one worker does so, and leaves its process id in a file."""

    def __init__(self, record):
        self.record, self.started = record, 0

    def transition(self, key, start, finish, **_):
        self.started += finish == "executing" and key.startswith("run_point")
        if self.started == 2:
            with contextlib.suppress(FileExistsError):
                with self.record.open("x") as record:
                    record.write(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "sizes").mkdir()
    (tmp_path / "sizes/cdf.txt").write_text("0 0\n10000 70\n500000 100\n")
    (tmp_path / "load.toml").write_text(SCENARIO)
    return tmp_path / "load.toml"


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_worker_that_dies_in_mid_sweep_loses_no_point(client, scenario, tmp_path):
    before = set(client.run(os.getpid).values())
    client.register_plugin(DiesInItsSecondPoint(tmp_path / "died"))
    remote = rdmalab.sweep(scenario, VARY, seeds=4, out=tmp_path / "out", client=client)
    assert int((tmp_path / "died").read_text()) in before
    assert remote.runs == rdmalab.sweep(scenario, VARY, seeds=4).runs
    assert (
        len({run["summary"]["digest"] for run in remote.runs})
        == len(list(tmp_path.glob("out/points/*")))
        == 16
    )
    assert rdmalab.sweep(scenario, VARY, seeds=5, out=tmp_path / "out", client=client).reused == 16
    assert rdmalab.sweep(scenario, VARY, seeds=5, out=tmp_path / "out").reused == 20


def test_a_point_runs_from_the_files_that_travel_with_it(scenario, tmp_path):
    expected = rdmalab.run(scenario).summary
    _, name, keys, inputs = rdmalab._native.Sweep((scenario, None, []), [], 1, tmp_path / "out", None).parcel(
        0
    )
    files = [(os.path.realpath(path), path.read_bytes()) for path in inputs]
    (tmp_path / "sizes/cdf.txt").unlink()
    assert json.loads(rdmalab._dask.run_point(rdmalab._dask.build(), name, keys, files, 1)) == expected
    with pytest.raises(rdmalab.MachineError, match="this worker has"):
        rdmalab._dask.run_point("0.0.0", name, keys, files, 1)


def test_a_sweep_in_which_no_worker_can_run_anything_raises(client, scenario, monkeypatch):
    monkeypatch.setattr(rdmalab._dask, "build", lambda: "another build")
    with pytest.raises(rdmalab.MachineError, match="install one wheel"):
        rdmalab.sweep(scenario, seeds=2, client=client)


def test_explain_and_tune_give_the_same_on_a_cluster(client, scenario):
    fault = {"fault": [{"kind": "degrade", "link": "h1 -- leaf*", "factor": 0.1}]}
    assert rdmalab.explain(scenario, fault, seeds=2, client=client) == rdmalab.explain(
        scenario, fault, seeds=2
    )
    assert rdmalab.tune(scenario, runs=16, client=client) == rdmalab.tune(scenario, runs=16)
