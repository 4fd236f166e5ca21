"""What all benchmarks share: their options, the processes that they start, and their tables.

A benchmark is a table. Each row has several sides, such as headlight and a peer, and a side is a
function that takes a `Trial` and returns what it measured.
"""

import argparse
import compileall
import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PYTHON = [sys.executable, "-P"]
HEADLIGHT = [*PYTHON, "-m", "headlight"]
OURS, BASE = "headlight", "base"


class Failed(Exception):
    """A side gave no figure. The rest of the table goes on."""


class Row(NamedTuple):
    title: str
    sides: dict  # functions of a Trial, by name


def search_path(sources):
    """PYTHONPATH for the headlight in `sources`, and for the benchmarks of this checkout."""
    folders = [sources, sources / "trainer", sources / "xorg", ROOT, os.environ.get("PYTHONPATH")]
    return os.pathsep.join(str(folder) for folder in folders if folder)


def write_player(folder, module):
    """Write the executable that a trainer launches. Every trainer gets this checkout's player."""
    path = folder / "player.x86_64"
    variables = f"OPENBLAS_NUM_THREADS=1 PYTHONPATH={shlex.quote(search_path(ROOT))}"
    path.write_text(f'#!/bin/sh\n{variables} exec {shlex.join([*PYTHON, "-m", module])} "$@"\n')
    path.chmod(0o755)
    return path


@dataclass(frozen=True)
class Trial:
    """One measurement of one side."""

    options: argparse.Namespace
    seed: int
    folder: Path  # empty, and deleted afterwards
    shared: Path  # lasts for the whole table, with one for each version of headlight
    sources: Path

    def train_command(self, config, *flags):
        """`headlight train` with this config, and the seed, device and `--set` of the options."""
        (path := self.folder / "config.yaml").write_text(json.dumps(config))
        command = [*HEADLIGHT, "train", path, "--run-id", "run", "--results-dir", self.folder]
        command += ["--seed", self.seed, "--torch-device", self.options.device]
        return [*command, *(f"--set={each}" for each in self.options.set), *flags]

    @contextlib.contextmanager
    def start(self, command, **variables):
        """Start a process in the trial's folder, and end it and its children afterwards."""
        environ = os.environ | {"PYTHONPATH": search_path(self.sources)} | variables
        if not Path(command[0]).exists():
            raise Failed(f"{command[0]} is not installed. See the Makefile's bench targets.")
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            process = psutil.Popen(
                list(map(str, command)), stdout=out, stderr=err, cwd=self.folder, env=environ
            )
        try:
            yield process
        finally:
            if process.poll() is None:
                children = process.children(recursive=True)
                process.kill()
                process.wait()
                for child in psutil.wait_procs(children, timeout=1)[1]:
                    with contextlib.suppress(psutil.Error):
                        child.kill()

    def run(self, command, **variables):
        """Run a process to its end, and return its standard output."""
        with self.start(command, **variables) as process:
            if process.wait():
                raise self.failure()
        return (self.folder / "stdout").read_text()

    def failure(self, cause="It ended early"):
        tails = [(self.folder / name).read_text()[-2000:] for name in ("stdout", "stderr")]
        return Failed("\n".join([f"{cause}:", *tails]))


def make_parser(description, seeds=1):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help="measure only these rows")
    add("--sides", nargs="+", metavar="SIDE", help=f"measure only these sides, such as {OURS}")
    add("--seeds", type=int, default=seeds, metavar="N", help=f"runs of each (default: {seeds})")
    add("--first-seed", type=int, default=1, metavar="N", help="(default: %(default)s)")
    add("--base", metavar="COMMIT", help="also measure this commit's headlight")
    add("--device", default="cpu", help="where every side trains (default: %(default)s)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="for headlight's runs")
    return parser


def check_out(commit, folder):
    """Unpack a commit's packages, without its benchmarks, which would hide ours."""
    command = ["git", "-C", ROOT, "archive", "--end-of-options", commit]
    archive = subprocess.run([*command, "headlight", "trainer", "xorg"], capture_output=True)
    if archive.returncode:
        sys.exit(f"git has no commit {commit!r}. Name a commit, a branch or a tag.")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)  # or its first run would pay for that


def measure(rows, options):
    """Run the chosen rows. Returns, by row and side, a list with each seed's result.

    The sides take turns, so that a drift in the machine's speed reaches them all. A side that
    fails has an empty list.
    """
    if unknown := set(options.rows or ()) - set(rows):
        sys.exit(f"There is no row {unknown.pop()!r}. The rows are: {', '.join(rows)}.")
    known = sorted({side for row in rows.values() for side in row.sides})
    known += [BASE] if options.base else []
    if unknown := set(options.sides or ()) - set(known):
        sys.exit(f"There is no side {unknown.pop()!r}. The sides are: {', '.join(known)}.")
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        scratch = Path(name)
        if options.base:
            check_out(options.base, scratch / BASE)
        return {key: _measure_row(key, rows[key], options, scratch) for key in options.rows or rows}


def _measure_row(name, row, options, scratch):
    sides = {side: run for side, run in row.sides.items() if side in (options.sides or row.sides)}
    if options.base:
        sides[BASE] = row.sides[OURS]
    results = {side: [] for side in sides}
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for side, run in list(sides.items()):
            sources = scratch / BASE if side == BASE else ROOT
            (shared := scratch / f"shared-{side == BASE:d}").mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                try:
                    results[side].append(run(Trial(options, seed, Path(folder), shared, sources)))
                    print(f"{name}, {side}, seed {seed}: {results[side][-1]}", file=sys.stderr)
                except Failed as error:
                    print(f"{name}, {side}, seed {seed} failed. {error}", file=sys.stderr)
                    results[side].clear()
                    del sides[side]
    return results


def print_table(header, rows):
    """Print Markdown, without the columns that are empty in every row."""
    kept = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    if not kept:  # every side failed
        return
    lines = list(zip(*kept, strict=True))
    for line in (lines[0], ["---"] * len(kept), *lines[1:]):
        print(f"| {' | '.join(map(str, line))} |")
    print()


def cell(sides, side, show):
    """One side's results as `show` writes them. It is empty if the side was not run."""
    if side not in sides:
        return ""
    return show(sides[side]) if sides[side] else "failed"


def finish(results):
    """Exit, with an error if any side failed."""
    sys.exit(any(not each for sides in results.values() for each in sides.values()))


def own_processes(pid):
    """A trainer and all that it started, less the players."""
    with contextlib.suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                if "--mlagents-port" not in process.cmdline():
                    yield process


def memory_mib(processes):
    """Proportional set size, so that pages shared between the processes count once."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20
