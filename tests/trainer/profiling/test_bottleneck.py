from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headlight_trainer.profiling.bottleneck import Setup, find_bottleneck
from headlight_trainer.profiling.usage import ACTIVITIES, Usage

VECTORS = Setup(cores=8, batch_products=10**6)
CAMERAS = replace(VECTORS, has_cameras=True, draws=True)
ON_GPU = replace(CAMERAS, device="cuda:0", has_gpu=True)
IN_TRAINER = replace(VECTORS, environment="gym in the trainer")
SMALL_ON_GPU = replace(VECTORS, device="cuda:0", has_gpu=True)


def spent(activity, percent, *, cores=2.0, players=0.5, decoding=0.0, gpu=None):
    """100 seconds, with the rest shared evenly."""
    seconds = dict.fromkeys(ACTIVITIES, (100 - percent) / 3) | {activity: percent}
    cpu_s = {"trainer": 100 * (cores - players), "players": 100 * players}
    return Usage(1000, seconds, 100 * decoding, cpu_s, int(gpu is not None), gpu or 0.0)


FULL = spent("waiting", 75, cores=8)
GRAPHED = replace(spent("updating", 70, gpu=0.5), gradient_steps=9, graphed_steps=9)
CASES = [
    # Without the waiting, a quarter of the time is left.
    (spent("waiting", 75, cores=1), VECTORS, "num-envs", 4, "--num-envs 4,"),
    # The cores run out first, and then the GPU.
    (spent("waiting", 75, cores=4), replace(VECTORS, num_envs=3), "num-envs", 2, "--num-envs 6,"),
    (spent("waiting", 75, cores=1, gpu=0.5), ON_GPU, "num-envs", 2, "--num-envs 2,"),
    (FULL, VECTORS, "cores", 4, "more cores"),
    (FULL, replace(VECTORS, draws=True), "rendering", 4, "--no-graphics"),
    (FULL, replace(CAMERAS, draws_in_software=True), "rendering", 4, "machine with an NVIDIA GPU"),
    (spent("waiting", 75), replace(ON_GPU, draws_in_software=True), "rendering", 4, "preflight"),
    (spent("waiting", 75, cores=8, decoding=4), CAMERAS, "decoding", 2, "smaller cameras"),
    (spent("waiting", 75, gpu=0.95), ON_GPU, "gpu", 4, "--gpus all"),
    (FULL, replace(VECTORS, time_scale=10), "time-scale", 2, "--time-scale 20"),
    (FULL, replace(VECTORS, environment="editor"), "editor", 4, "--env BUILD"),
    (FULL, IN_TRAINER, "environment", 4, "--placement"),
    (spent("updating", 80), CAMERAS, "updating", 5, "machine with an NVIDIA GPU"),
    (spent("updating", 80), replace(CAMERAS, has_gpu=True), "updating", 5, "--torch-device cuda"),
    (spent("updating", 70, gpu=0.1), SMALL_ON_GPU, "trainer-thread", 5, "without a CUDA graph"),
    (GRAPHED, ON_GPU, "trainer-thread", 2, "batch_size"),
    (spent("acting", 70, gpu=0.14), ON_GPU, "trainer-thread", 5, "more cores would gain little"),
    (FULL, replace(IN_TRAINER, is_batched=True), "environment", 4, "The batch sets the pace"),
    (FULL, replace(CAMERAS, player_shares={"cameras": 0.7}), "cores", 4, "70% of the work is cam"),
    (spent("updating", 80, gpu=0.9), ON_GPU, "updating", 5, "num_epoch"),
    (spent("updating", 80, gpu=0.9), replace(ON_GPU, replays=True), "updating", 5, "per_update"),
    (spent("updating", 40, gpu=0.5), ON_GPU, "overlap", 1.25, "threaded: true"),
    (spent("updating", 50), replace(VECTORS, overlaps=True), "updating", 2, "num_epoch"),
    (spent("updating", 50), IN_TRAINER, "updating", 2, "num_epoch"),
    (spent("updating", 50, gpu=0.5), replace(ON_GPU, lockstep=True), "updating", 2, "num_epoch"),
    (spent("acting", 50), VECTORS, "acting", 2, "--num-areas"),
    (spent("acting", 50), replace(VECTORS, environment="gym"), "acting", 2, "--num-envs 2"),
    (spent("saving", 60), VECTORS, "saving", 2.5, "checkpoint_interval"),
]


@pytest.mark.parametrize(("usage", "setup", "limit", "gain", "advice"), CASES)
def test_the_limit_its_worth_and_the_next_move(usage, setup, limit, gain, advice):
    verdict = find_bottleneck(usage, setup)
    assert (verdict.limit, verdict.gain) == (limit, pytest.approx(gain))
    assert advice in verdict.advice
    assert f"at most {gain:.1f}x" in str(verdict)


def test_it_says_whether_a_gpu_is_worth_its_price():
    too_small, waiting = "too small to gain from a GPU", spent("waiting", 75, gpu=0.1)
    assert too_small in str(find_bottleneck(waiting, VECTORS))
    assert too_small not in str(find_bottleneck(waiting, replace(VECTORS, batch_products=10**9)))
    assert "only 10% busy" in str(find_bottleneck(waiting, ON_GPU))
    assert too_small not in str(find_bottleneck(spent("updating", 90, gpu=0.7), SMALL_ON_GPU))


def test_cores_that_other_programs_take_are_not_idle():
    alone, setup = spent("waiting", 75, cores=0.5), replace(VECTORS, cores=2)
    assert "1.5 of 2 cores idle" in str(find_bottleneck(alone, setup))
    some = find_bottleneck(replace(alone, taken_cpu_s=150), setup)
    assert "0.5 of 2 cores idle" in some.finding and some.gain == pytest.approx(2)
    crowded = find_bottleneck(replace(alone, taken_cpu_s=200), setup)
    assert crowded.limit == "cores" and "Other programs take 1.5 of the 2 cores" in crowded.advice


def test_the_figures_fit_80_columns_and_tell_the_share_of_cuda_graphs():
    usage = replace(
        spent("waiting", 25, decoding=12, gpu=1.0),
        cpu_s=dict.fromkeys(["trainer", "workers", "players", "display", "other"], 12_000),
        taken_cpu_s=90_000,
        gpu_memory_bytes=640 * 2**30,
        gradient_steps=200,
        graphed_steps=190,
    )
    lines = usage.lines(1024, trains_on_gpu=True)
    assert max(map(len, lines)) <= 80
    assert "95% of gradient steps in CUDA graphs" in lines[-1]
    assert "other programs take 300.0" in " ".join(" ".join(lines).split())


def test_a_moment_is_not_judged():
    for usage in (Usage(), Usage(10, {"waiting": 0.5})):
        assert find_bottleneck(usage, VECTORS).limit == "unknown"


def up_to(limit):
    # Not st.floats, which refuses to run once torch has switched denormals off.
    return st.integers(0, 100 * limit).map(lambda hundredths: hundredths / 100)


@given(
    seconds=st.fixed_dictionaries(dict.fromkeys(ACTIVITIES, up_to(10**6))),
    cpu_s=st.dictionaries(st.sampled_from(["trainer", "workers", "players"]), up_to(10**7)),
    decoding_s=up_to(10**6),
    gpu=st.none() | up_to(1),
    setup=st.builds(
        Setup,
        environment=...,
        cores=up_to(256).filter(bool),
        num_envs=st.integers(1, 64),
        device=st.sampled_from(["cpu", "cuda:0"]),
        time_scale=up_to(100).filter(bool),
        **dict.fromkeys(["has_gpu", "has_cameras", "draws", "overlaps"], st.booleans()),
    ),
)
def test_any_figures_get_a_verdict_that_promises_no_loss(seconds, cpu_s, decoding_s, gpu, setup):
    verdict = find_bottleneck(
        Usage(1, seconds, decoding_s, cpu_s, int(gpu is not None), gpu or 0), setup
    )
    assert verdict.limit == "unknown" or 1 <= verdict.gain <= 1000
    assert f"--num-envs {setup.num_envs}," not in verdict.advice
    assert not ("too small" in verdict.advice and "--torch-device cuda" in verdict.advice)


def test_it_says_whether_the_preset_efficient_or_ppo_is_quicker():
    def advice(usage, setup):
        return find_bottleneck(usage, setup).advice

    preset, slow = "--preset efficient spends", spent("waiting", 75, gpu=0.1)
    assert f"The GPU is idle while it waits: {preset}" in advice(slow, ON_GPU)
    assert preset in advice(spent("waiting", 75), CAMERAS)
    assert "preset" not in advice(spent("waiting", 75, gpu=0.9), ON_GPU)
    assert "preset" not in advice(spent("updating", 75, gpu=0.1), ON_GPU)
    fast = advice(replace(slow, steps=3_000_000), ON_GPU)
    assert "At 30,000 steps/s, plain PPO is" in fast and preset not in fast
    middling = replace(spent("waiting", 75), steps=60_000)
    assert "At 600 steps/s, plain PPO is" in advice(middling, CAMERAS)
    assert preset in advice(middling, replace(CAMERAS, is_discrete=True))

    efficient = replace(ON_GPU, is_efficient=True, overlaps=True, auto_steps_per_update=2)
    assert "preset" not in advice(slow, efficient)
    behind = replace(spent("updating", 90, gpu=0.9), gradient_steps=500)
    assert "over 30 steps/s (see `headlight bench`), plain PPO is" in advice(behind, efficient)
    # More updates than auto must take have only filled the waits.
    filling = find_bottleneck(replace(spent("updating", 90), gradient_steps=900), efficient)
    assert filling.limit == "num-envs" and "PPO" not in filling.advice
