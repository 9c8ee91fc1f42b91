"""The tables that a paper's figures are drawn from."""

import pandas
import pytest
import rdmalab

SHORT = {"traffic.0.duration": "200us", "warm_up": 0}


def test_monitors_give_the_rows_of_their_file(tmp_path):
    monitor = {"monitor.0.flows": [0], "monitor.0.link": "h0"}
    samples = rdmalab.run("incast", monitor, out=tmp_path).monitor()
    written = pandas.read_csv(tmp_path / "monitor.csv")
    assert list(samples.columns) == list(written.columns)
    assert set(samples.kind) == {"flow", "port"}
    assert samples.queue_bytes.max() == written.queue_bytes.max() > 0
    assert rdmalab.run("one-flow").monitor("polars").is_empty()


def test_slowdown_by_size_covers_every_flow():
    run = rdmalab.run("storage", SHORT)
    sizes = run.slowdown_by_size()
    assert (sizes["mean"] * sizes.flows).sum() == pytest.approx(run.flows().slowdown.sum())


def test_a_sweeps_slowdown_by_size_has_the_columns_of_its_file(tmp_path):
    vary = {"fabric.load_balancing": ["ecmp", "hula"]}
    sizes = rdmalab.sweep("storage", vary, SHORT, seeds=2, out=tmp_path).slowdown_by_size()
    written = pandas.read_csv(tmp_path / "sizes.csv")
    assert list(sizes.columns) == list(written.columns)
    assert list(sizes.p99) == pytest.approx(list(written.p99), abs=1e-5)
