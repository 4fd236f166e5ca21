import json
import subprocess
import sys
import time

import pytest

from headlight_trainer.profiling import cpu_load
from headlight_trainer.profiling.process_tree import ProcessTree
from headlight_trainer.profiling.unity_timers import player_shares
from headlight_xorg.gpu.gpus import find_gpus
from headlight_xorg.gpu.monitor import GpuMonitor
from tests.support import wait_until
from tests.xorg.stand_ins import machine  # noqa: F401


@pytest.fixture
def gpus(machine):  # noqa: F811
    machine.set(gpus=2, used_mib=1536)
    return machine


def first_sample(monitor):
    try:
        wait_until(lambda: monitor.read() or monitor.samples, 20)
    finally:
        monitor.close()
    return monitor.load_sum / monitor.samples, monitor.memory_bytes / 2**30


def test_load_is_averaged_and_memory_summed_over_the_gpus_that_tell(gpus):
    gpus.set(gpus=3, idle=1, mig=2)
    assert first_sample(GpuMonitor(find_gpus().gpus)) == pytest.approx((0.185, 3))


def test_a_wedged_driver_holds_nothing_up(gpus):
    found = find_gpus().gpus
    gpus.set(hang_s=1000)
    monitor = GpuMonitor(found)
    monitor.read()
    monitor.close()
    assert (monitor.samples, monitor.memory_bytes) == (0, None)


def test_a_process_that_ends_keeps_its_time():
    burn = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"
    tree = ProcessTree()
    before = tree.cpu_s().get("other", 0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", burn], **pipes) as child:
        child.stdout.readline()
        alive = tree.cpu_s()["other"] - before
        child.communicate(b"\n")
    assert 0.15 < alive <= tree.cpu_s()["other"] - before < 0.5


@pytest.mark.timed
def test_a_run_measures_its_time_and_ends_with_a_verdict(runs, gpus):
    build = runs.build("count", "--wait-s", 0.08)
    out = runs.train(runs.config(), "--env", build, "--torch-device", "cpu").out
    assert "Verdict: The trainer waits for environments" in out
    assert "GPU: 37% busy, 1.5 GiB in use" in out

    profile = json.loads((runs.run / "run_logs/speed.json").read_text())
    seconds = profile["usage"]["seconds"]
    # The first two of its 38 messages come before the first reading.
    assert seconds["waiting"] > 35 * 0.08
    assert 0 < profile["usage"]["decoding_s"] < seconds["waiting"] / 2
    assert {"trainer", "workers", "players"} <= {each["kind"] for each in profile["processes"]}
    assert profile["usage"]["gradient_steps"] > 0 and profile["graph_share"] == 0
    assert profile["machine"]["GPU"] == "Stand-in T4, 16 GiB"

    events = runs.events("run_logs")
    first = {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}
    shares = [first[f"Time/{name} (%)"] for name in ("Waiting", "Acting", "Updating", "Saving")]
    assert sum(shares) == pytest.approx(100) and shares[0] == max(shares)
    assert (first["GPU/Load (%)"], first["GPU/Memory (GiB)"]) == pytest.approx((37, 1.5))
    assert 0 < first["CPU/Trainer (cores)"] < 1


def test_the_cpu_of_other_programs_is_counted_within_a_quota(monkeypatch):
    # 64 cores with 8 busy, under a quota of 2 of which 1.5 are spent.
    spent = {"affinity": 0.0, "quota": 0.0}
    monkeypatch.setattr(cpu_load, "_affinity", lambda: (64, spent["affinity"]))
    monkeypatch.setattr(cpu_load, "cpu_quotas", lambda: [(2, spent["quota"])])
    monkeypatch.setattr(cpu_load, "own_cores", lambda: 2)
    load = cpu_load.CpuLoad()
    assert load.taken_s(0) == 0
    spent.update(affinity=80, quota=15)
    assert load.taken_s(10) == pytest.approx(15)
    # Then the quota is unused, but the machine has only half a core free.
    spent.update(affinity=80 + 635)
    assert load.taken_s(20) == pytest.approx(30)


def test_a_busy_stranger_shows_in_the_real_counters():
    load = cpu_load.CpuLoad()
    load.taken_s(time.perf_counter())
    burn = "import time\nwhile time.process_time() < 0.3: pass"
    subprocess.run([sys.executable, "-c", burn], check=True)
    assert load.taken_s(time.perf_counter()) > 0.2


def test_the_verdict_reads_a_players_timers_and_keeps_its_command_line_out(runs):
    def node(own_s, **children):
        return {"count": 1, "self": own_s, "children": children or None}

    camera = node(1, **{"CameraSensor.GetCompressedObservation": node(6)})
    timers = node(2, AgentSendState=node(1, RequestDecision=camera), DecideAction=node(90))
    timers["metadata"] = {"command_line_arguments": "Game -accessToken hunter2"}
    (folder := runs.folder / "Game_Data/ML-Agents/Timers").mkdir(parents=True)
    (runs.folder / "timers").write_text(json.dumps(timers))
    build = runs.build("count")
    with build.open("a") as launcher:  # as the player quits
        launcher.write(f"cp '{runs.folder}/timers' '{folder}/Scene_timers.json'\n")
    runs.train(runs.config(), "--env", build)
    profile = (runs.run / "run_logs/speed.json").read_text()
    shares = json.loads(profile)["setup"]["player_shares"]
    assert shares == {"cameras": 0.6, "the scene": 0.2, "agents' scripts": 0.2}
    assert "hunter2" not in profile and not player_shares(str(build), since=time.time() + 1)
