"""Trains the demo while its processes are killed and frozen, and its players misbehave."""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.envs.faulty_demo import ESCAPED_CHILD
from benchmarks.harness import HEADLIGHT, memory_mib, own_processes, write_player
from headlight_trainer.checkpoints.checkpoint import read_checkpoint
from headlight_trainer.utils import limits

BEACON = {
    "hyperparameters": {
        "batch_size": 256,
        "buffer_size": 2048,
        "lambd": 0.9,
        "shared_critic": True,
    },
    "network_settings": {"num_layers": 1, "normalize": True},
    "reward_signals": {"extrinsic": {"gamma": 0.95}},
    "max_steps": 10**9,
}
ENV = {"env_path": "./player.x86_64", "timeout_wait": 3, "env_args": ["--size", "40"]}
PLAYER = "benchmarks.envs.faulty_demo"
STOP_S = 10  # what `docker stop` allows
# target, what is done to it, and how often against the others
FAULTS = {
    ("player", "kill"): 5,
    ("player", "freeze"): 4,
    ("worker", "kill"): 2,
    ("worker", "freeze"): 2,
    ("display", "kill"): 2,
    ("display", "freeze"): 1,
    ("trainer", "pause"): 1,
    ("trainer", "kill"): 3,
    ("trainer", "terminate"): 2,
    ("trainer", "kill in mid-write"): 2,
    ("trainer", "terminate with stdout stalled"): 1,
    # These are done by envs/faulty_demo.py.
    ("scene", "outlier"): 2,
    ("scene", "nan"): 1,
    ("scene", "repeat"): 2,
    ("scene", "vanish"): 2,
    ("scene", "flood"): 1,
    ("scene", "escape"): 2,
}
MARKS = {
    "player": PLAYER,
    "worker": "headlight_trainer.envs.worker.main",
    "display": "-displayfd",
}


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def scratch_files():
    return {*Path("/dev/shm").iterdir(), *Path(tempfile.gettempdir()).glob("headlight*")}


def escaped_children():
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ESCAPED_CHILD]


class Soak:
    def __init__(self, folder, options):
        self.folder, self.random = folder, random.Random(options.seed)
        self.log = folder / "output.txt"
        self.faults, self.problems, self.stop_times, self.samples = Counter(), [], [], []
        self.checkpoints_loaded = 0
        every = options.summary_freq
        beacon = BEACON | {"summary_freq": every, "checkpoint_interval": 2 * every}
        config = {
            "behaviors": {"Beacon": beacon},
            "env_settings": ENV | {"num_envs": options.players},
        }
        (folder / "soak.yaml").write_text(json.dumps(config))
        write_player(folder, PLAYER)
        # The trainer's output goes through a pipe, whose reader can be frozen.
        with self.log.open("a") as output:
            self.reader = psutil.Popen(["cat"], stdin=subprocess.PIPE, stdout=output)

    def start(self):
        command, pipe = [*HEADLIGHT, "train", "soak.yaml", "--resume-if-exists"], self.reader.stdin
        self.trainer = psutil.Popen(command, cwd=self.folder, stdout=pipe, stderr=pipe)
        self.await_progress()

    def await_progress(self):
        """Two summaries, since the first may be of steps from before the fault."""
        wanted, deadline = self.log.read_text().count(": step") + 2, time.monotonic() + 90
        while self.log.read_text().count(": step") < wanted:
            if self.trainer.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The run ended or stalled:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.25)

    def choose(self, spare_trainer):
        """Each kind comes once before any comes twice, so that a short soak has them all."""
        choices = [
            f for f in FAULTS if not (spare_trainer and f[0] == "trainer" and f[1] != "pause")
        ]
        choices = [fault for fault in choices if fault not in self.faults] or choices
        return self.random.choices(choices, [FAULTS[choice] for choice in choices])[0]

    def strike(self, fault):
        target, action = fault
        if action == "pause":
            self.trainer.suspend()
            time.sleep(5)
            self.trainer.resume()
        elif target == "trainer":
            self.stop(action)
            self.start()
        elif target == "scene":
            (self.folder / "next-fault").write_text(action)
            (self.folder / "next-fault").rename(self.folder / "fault")
        else:
            try:
                found = [c for c in self.trainer.children(True) if MARKS[target] in c.cmdline()]
                victim = self.random.choice([c for c in found if c.status() != "stopped"])
                victim.send_signal(signal.SIGKILL if action == "kill" else signal.SIGSTOP)
            except (psutil.Error, IndexError):
                return  # it was between two lives
        self.faults[fault] += 1
        self.await_progress()

    def stop(self, action):
        children = self.trainer.children(recursive=True)
        if "mid-write" in action:
            self.await_write()
        elif "stalled" in action:
            self.stall_stdout()
        began, is_gentle = time.monotonic(), action.startswith("terminate")
        self.trainer.send_signal(signal.SIGTERM if is_gentle else signal.SIGKILL)
        self.trainer.wait(30)
        self.reader.resume()
        if is_gentle:
            self.stop_times.append(time.monotonic() - began)
        time.sleep(2)
        left = {child for child in (*children, *escaped_children()) if is_alive(child)}
        self.problems += [f"left behind: {child}" for child in left]
        for path in self.folder.rglob("*.pt"):
            read_checkpoint(path)
            self.checkpoints_loaded += 1

    def await_write(self):
        deadline, folder = time.monotonic() + 90, self.folder / "results/ppo/Beacon"
        while not any(folder.glob(".*.pt.partial")):
            if time.monotonic() > deadline:
                sys.exit("No checkpoint was seen being written.")
            time.sleep(0.001)

    def stall_stdout(self):
        self.reader.suspend()
        # Opened anew, so that the trainer's own writes still block.
        pipe = os.open(f"/proc/self/fd/{self.reader.stdin.fileno()}", os.O_WRONLY | os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(pipe, b"\0")
        os.close(pipe)
        time.sleep(5)

    def check_files(self):
        results = self.folder / "results"
        self.problems += [f"left behind: {path}" for path in results.rglob("*.partial")]
        for log in results.rglob("Player-*"):
            # A trainer that is killed in a flood has no time for a last cut.
            if 512 * log.stat().st_blocks > 2 * limits.LOG_BYTES:
                self.problems.append(f"not bounded: {log}")
        if "Traceback" in self.log.read_text():
            self.problems.append("a traceback")

    def sample(self):
        with contextlib.suppress(psutil.Error):
            lasting = list(own_processes(self.trainer.pid))
            self.samples.append((memory_mib(lasting), sum(each.num_fds() for each in lasting)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--every-s", type=float, default=14, help="mean time between faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--players", type=int, default=4)
    parser.add_argument("--summary-freq", type=int, default=5000, help="a fault waits for two")
    parser.add_argument("--first", nargs="+", help="actions to begin with, in this order")
    options = parser.parse_args()
    files_before = scratch_files()
    with tempfile.TemporaryDirectory() as folder:
        soak, began = Soak(Path(folder), options), time.monotonic()
        try:
            soak.start()
            for action in options.first or ():
                soak.strike(next(fault for fault in FAULTS if fault[1] == action))
                print(f"survived: {action}", file=sys.stderr, flush=True)
            while (share := (time.monotonic() - began) / (60 * options.minutes)) < 1:
                # One trainer lives through the second half, so that a leak has time to show.
                soak.strike(soak.choose(spare_trainer=share > 0.5))
                time.sleep(max(0, began + soak.faults.total() * options.every_s - time.monotonic()))
                if share > 0.55:
                    soak.sample()
                print(f"{share:.0%}: {soak.faults.total()} faults", file=sys.stderr, flush=True)
            soak.sample()
            soak.stop("terminate")
        finally:
            with contextlib.suppress(psutil.Error, subprocess.SubprocessError):
                soak.trainer.kill()
            soak.reader.kill()
        final = read_checkpoint(soak.folder / "results/ppo/Beacon/checkpoint.pt")
        soak.check_files()

    score, third = fmean(final.parts["summary"]["recent_returns"]), max(1, len(soak.samples) // 3)
    early, late = (
        [max(values) for values in zip(*part, strict=True)]
        for part in (soak.samples[:third], soak.samples[-third:])
    )
    print(f"{soak.faults.total()} faults: {dict(soak.faults)}")
    print(
        f"return {score:.3f} at step {final.step:,}; {soak.checkpoints_loaded} checkpoints loaded"
    )
    print(f"slowest of {len(soak.stop_times)} stops on SIGTERM: {max(soak.stop_times):.1f} s")
    print(f"memory {early[0]:.0f} then {late[0]:.0f} MiB; open files {early[1]} then {late[1]}")
    failed = {
        "it did not learn": score < 0.8,
        f"a stop took over {STOP_S} s": max(soak.stop_times) > STOP_S,
        "memory or open files grew": late[0] > 1.1 * early[0] or late[1] > early[1] + 4,
        **{f"left behind: {path}": True for path in scratch_files() - files_before},
    }
    sys.exit("\n".join(soak.problems + [text for text, bad in failed.items() if bad]) or 0)


if __name__ == "__main__":
    main()
