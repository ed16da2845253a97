"""A real head with two worker nodes, and the local instance."""

import ipaddress
import json
import signal
import socket

import psutil
import pytest
from backends.trouble import HANG, family, gone, hanging, ray_cluster, receipts, start, wait_for
from lab import messages

import nullarm
from nullarm.errors import InputError
from nullarm.run.job import Job
from nullarm.run.ray.bridge import Request, Share, share

NODE = {"CPU": 2, "GPU": 1}

FUNCTION = """
import os, pathlib, time

def main(run):
    pathlib.Path(f".here-{os.getppid()}").touch()
    while len(list(pathlib.Path().glob(".here-*"))) < 2:  # Until both nodes have work.
        time.sleep(0.02)
    if run.seed == 4 and run.settings["shift"]:
        with open("calls.log", "a") as calls:
            calls.write("failed\\n")
        raise ValueError("my own words")
    (run.out / "log.txt").write_text(f"{os.environ['CUDA_VISIBLE_DEVICES']} {os.environ['OMP_NUM_THREADS']}")
    run.log(loss=run.seed - run.settings["shift"])
"""


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(NODE, NODE) as running:
        yield running


def test_work_spreads_over_warm_workers_and_its_own_errors_are_not_retried(lab, cluster):
    lab.write("train.py", FUNCTION)
    lab.edit("study.yaml", "command: python train.py {seed} {shift} {out}", "function: train.py:main")
    lab.edit("study.yaml", "[1, 2]", "[1, 2, 3, 4]")
    verdict = lab.run(backend="ray", address=cluster.address)
    assert (verdict.verdict, verdict.runs.executed, lab.calls()) == ("incomplete", 7, ["failed"])
    assert "ValueError: my own words" in messages(verdict)
    assert {each["place"].split()[2].rstrip(",") for each in receipts(lab)} == set(cluster.nodes)
    assert len(list(lab.folder.glob(".here-*"))) <= 4  # Of the eight that fresh workers would leave.
    assert (lab.work("run/control/1") / "out/log.txt").read_text() == "0 2"


def test_ctrl_c_ends_the_work_and_a_lost_node_loses_none(lab, cluster):
    lab.add(HANG, "train.py")
    lab.write("hang-2", "")
    driver = start(lab, "--backend", "ray", "--address", cluster.address)
    job = hanging(lab)
    driver.send_signal(signal.SIGINT)
    assert ("Traceback" in driver.communicate()[1], driver.returncode) == (False, 130)
    wait_for(lambda: gone(job))

    driver = start(lab, "--backend", "ray", "--address", cluster.address)
    job = hanging(lab)
    cluster.lose(next(name for name, pid in cluster.nodes.items() if job[0] in family(pid)), NODE)
    (lab.folder / "hang-2").unlink()
    assert json.loads(driver.communicate()[0])["verdict"] == "supported"
    assert any("was lost" in each["cause"] for each in lab.journal("failure"))
    assert len(lab.journal("result")) == 4
    nullarm.verify_study(lab.study)


def test_the_local_instance_stays_on_loopback_and_ends_with_its_driver(lab, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)  # The module's cluster has set its own.
    monkeypatch.setenv("FROM_THE_SHELL", "yes")
    lab.add(HANG, "train.py")
    lab.write("hang-1", "")
    driver = start(lab, "--backend", "ray", "--jobs", 1)
    variables, processes = hanging(lab)[0].environ(), family(driver.pid)
    sockets = [each for process in processes for each in process.net_connections()]
    commands = " ".join(word for process in processes for word in process.cmdline())
    driver.kill()
    driver.communicate()
    wait_for(lambda: gone(processes))
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    ends = {end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end}
    assert all(ipaddress.ip_address(end).is_loopback for end in ends)
    assert ("gcs_server" in commands, "dashboard.py" in commands) == (True, False)
    assert (variables["FROM_THE_SHELL"], "RAY_AUTH_TOKEN" in variables) == ("yes", False)
    (lab.folder / "hang-1").unlink()
    verdict = lab.run()
    assert (verdict.verdict, verdict.runs.reused) == ("supported", 1)


def test_a_wrong_address_is_refused_before_anything_is_stored(lab):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray head answers"):
            lab.run(backend="ray", address=f"127.0.0.1:{deaf.getsockname()[1]}")
    for address in ("localhost", "localhost:port", "ray://localhost:10001"):
        with pytest.raises(InputError, match="HOST:PORT"):
            lab.run(backend="ray", address=address)
    with pytest.raises(InputError, match="goes with `--backend ray`"):
        lab.run(address="auto")
    assert not lab.store.exists()


@pytest.mark.parametrize(
    ("jobs", "gpus", "threads", "nodes", "expected"),
    [
        (None, 1, None, [{"CPU": 8}, {}], Share(1, 0, 8)),
        (3, 1, 4, [{"CPU": 8}], Share(4, 0, 3)),
        (None, 1, None, [{"CPU": 64}, {"CPU": 32, "GPU": 4}, {"CPU": 8, "GPU": 2}], Share(4, 1, 6)),
        (None, 4, None, [{"CPU": 32, "GPU": 4}, {"CPU": 8, "GPU": 2}], Share(32, 4, 1)),
        (None, 0, None, [{"CPU": 4, "GPU": 4}], Share(1, 0, 4)),
    ],
)
def test_each_job_asks_for_its_share(jobs, gpus, threads, nodes, expected):
    assert share(Request("auto", jobs, gpus, threads), nodes) == expected


def test_a_request_that_no_node_can_meet_is_refused_and_not_left_waiting():
    with pytest.raises(InputError, match="4 GPUs, and Ray's largest node has 8 and 2"):
        share(Request("auto", None, 4, None), [{"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 2}])


def test_a_node_names_the_path_that_it_cannot_see(tmp_path):
    job = Job(str(tmp_path / "work"), str(tmp_path), {}, paths={"all": str(tmp_path / "work/gathered")})
    assert job.unseen() is None
    job.paths["model"] = str(tmp_path / "cache")
    assert f"cannot see {tmp_path / 'cache'}." in job.unseen()
