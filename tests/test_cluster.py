"""Dask, on real clusters that listen on loopback, and `datasets`."""
# ruff: noqa: F401, F811 (fixtures)

import os
import signal
from pathlib import Path
from unittest.mock import MagicMock

import dask
import datasets
import pytest
from distributed import Client, LocalCluster, Security

import hfwm
from hfwm.corpus.cluster import map_on_cluster
from hfwm.corpus.output import Parts
from tests.helpers import KEY, PROSE
from tests.test_cli import marked, model_folder, run
from tests.test_corpus import ALONE, DETECT, texts


def local_cluster(**settings):
    return LocalCluster(
        host="127.0.0.1",
        # Dask opens its health port even without a dashboard.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        **settings,
    )


def test_a_worker_killed_midway_changes_nothing(run, texts, monkeypatch):
    _, _, summary = run(*ALONE, "in.jsonl", "-o", "alone.jsonl")
    with local_cluster(n_workers=2, threads_per_worker=1) as cluster, Client(cluster) as client:
        pids, add, killed = client.run(os.getpid), Parts.add, []

        def add_and_kill(self, data, checkpoint):
            add(self, data, checkpoint)
            if checkpoint.n_batches == 1:
                tasks = {worker: len(keys) for worker, keys in client.has_what().items()}
                killed.append(max(tasks, key=tasks.get))
                os.kill(pids[killed[0]], signal.SIGKILL)

        monkeypatch.setattr(Parts, "add", add_and_kill)
        address = cluster.scheduler_address
        err = run(*DETECT, "in.jsonl", "-o", "dask.jsonl", "--scheduler", address)[2]
        assert killed[0] not in client.nthreads()
    assert Path("dask.jsonl").read_bytes() == Path("alone.jsonl").read_bytes()
    assert summary.splitlines()[-1] in err


def test_a_lost_scheduler_says_that_the_run_resumes(run, texts, monkeypatch):
    run(*ALONE, "in.jsonl", "-o", "alone.jsonl")
    with local_cluster(processes=False, protocol="tcp://", n_workers=1) as cluster:
        add = Parts.add

        def add_and_close(self, data, checkpoint):
            add(self, data, checkpoint)
            cluster.close()

        # The client gives up once it has tried to reconnect for this long.
        patience = dask.config.set({"distributed.comm.timeouts.connect": "3s"})
        with patience, monkeypatch.context() as patch:
            patch.setattr(Parts, "add", add_and_close)
            there = ("--scheduler", cluster.scheduler_address)
            code, _, err = run(*DETECT, "in.jsonl", "-o", "out.jsonl", *there)
    assert code == 2
    assert "scheduler was lost. The same command resumes" in err
    assert "resuming" in run(*ALONE, "in.jsonl", "-o", "out.jsonl")[2]
    assert Path("out.jsonl").read_bytes() == Path("alone.jsonl").read_bytes()


def test_tls_and_a_failing_task(run, texts, model_folder, caplog):
    security = Security.temporary()
    files = {"ca-file": security.tls_ca_file, "client.cert": security.tls_client_cert}
    files["client.key"] = security.tls_client_key
    Path("prompts.txt").write_text("One\nTwo\nThree")
    generate = ["generate", "-w", "wm.json", "prompts.txt", "--model", model_folder, "--seed", 0]
    generate += ["--batch-size", 1, "--max-new-tokens", 9]
    settings = {"protocol": "tls://", "processes": False, "n_workers": 1, "threads_per_worker": 2}
    with local_cluster(security=security, **settings) as cluster:
        there = ("--scheduler", cluster.scheduler_address)
        assert "ca-file" in run(*DETECT, "in.jsonl", *there)[2]
        with dask.config.set({f"distributed.comm.tls.{k}": v for k, v in files.items()}):
            assert run(*DETECT, "in.jsonl", *there)[1] == run(*ALONE, "in.jsonl")[1] != ""
            assert run(*generate, *there)[1] == run(*generate)[1] != ""
            code, _, err = run(*DETECT, "in.jsonl", *there, "--fpr", 2)
        assert (code, "fpr must be" in err) == (2, True)
        logs = str(cluster.get_logs())
    assert "Compute Failed" in logs
    assert str(KEY) not in logs + err + caplog.text


@pytest.fixture
def no_network(monkeypatch):
    network = MagicMock(side_effect=AssertionError)
    for name in (
        "hfwm.corpus.cluster.Client",
        "socket.socket",
        "socket.getaddrinfo",
        "socket.gethostbyname",
    ):
        monkeypatch.setattr(name, network)
    return network


@pytest.mark.parametrize(
    "address",
    [
        "tcp://192.0.2.1:8786",
        "192.0.2.1:8786",
        "tcp://[2001:db8::1]:8786",
        "tcp://0.0.0.0:8786",
        "ws://cluster.invalid:8786",
        "tcp://localhost.invalid:8786",
        "tcp://127.0.0.1:1@cluster.invalid:8786",
        "tls://tcp://cluster.invalid:8786",
        "",
    ],
)
def test_other_addresses_need_tls(run, texts, no_network, address):
    code, out, err = run(*DETECT, "in.jsonl", "--scheduler", address)
    assert (code, out, "needs TLS" in err, no_network.called) == (2, "", True, False)


@pytest.mark.parametrize("fault", ["scheduler", "worker", "version"])
def test_nothing_is_sent_to_an_unfit_cluster_behind_a_loopback_address(no_network, fault):
    client, near, far = MagicMock(), "tcp://127.0.0.1:1", "tcp://192.0.2.1:1"
    no_network.side_effect, no_network.return_value.__enter__.return_value = None, client
    client.scheduler_info.return_value = {"address": far if fault == "scheduler" else near}
    client.nthreads.return_value = {far if fault == "worker" else near: 1}
    client.run_on_scheduler.return_value = "0" if fault == "version" else hfwm.__version__
    client.run.return_value = {near: hfwm.__version__}
    with pytest.raises(ValueError, match="Install" if fault == "version" else "needs TLS"):
        next(map_on_cluster(len, iter([MagicMock()]), near))
    assert not client.submit.called


def test_a_detector_maps_over_a_dataset(marked, tokenizer, tmp_path):
    texts = [None, marked, PROSE[:900], ""] * 3
    datasets.Dataset.from_dict({"text": texts, "score": range(12)}).save_to_disk(tmp_path / "d")
    dataset, detector = (
        datasets.load_from_disk(tmp_path / "d"),
        hfwm.Detector(hfwm.TextSeal(KEY), tokenizer),
    )
    expected = [detector.detect(text or "").log10_p for text in texts]
    assert detector([float("nan")])["verdict"] == ["inconclusive"]
    mapped = dataset.map(detector, batched=True, batch_size=1, num_proc=2)
    assert (list(mapped["log10_p"]), list(mapped["score"])) == (expected, list(range(12)))
    renamed = dataset.rename_column("text", "body")
    assert list(renamed.map(detector, batched=True, input_columns="body")["log10_p"]) == expected
    # The cache must tell keys apart, and hold none.
    other = hfwm.Detector(hfwm.TextSeal(KEY + 1), tokenizer)
    assert not any(dataset.map(other, batched=True, batch_size=1, num_proc=2)["is_watermarked"])
    assert not any(str(KEY).encode() in path.read_bytes() for path in (tmp_path / "d").iterdir())
    with pytest.raises(TypeError, match="batched=True"):
        dataset.map(detector)
    with pytest.raises(ValueError, match="'body'"):
        renamed.map(detector, batched=True)
