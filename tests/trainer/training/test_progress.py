import io

from rich.console import Console

from headlight_trainer.profiling.live import BehaviorState
from headlight_trainer.training.progress import progress_bars


def test_the_bars_show_every_figure_within_80_columns():
    rows = [
        BehaviorState("A" * 40, 123_456_789, 10**9, -1234.5678, 98_765.4),
        BehaviorState("[bold]B\x1b", 0, 500_000, None, 0.0),
    ]
    screen = Console(file=io.StringIO(), width=80)
    screen.print(progress_bars(rows, ["x" * 200]))
    first, second, footer = screen.file.getvalue().splitlines()
    assert first.endswith("123M/1G return -1.23k  98.8k steps/s 2:27:55 left")
    assert second.startswith("[bold]B?") and "no episode yet" in second and len(footer) == 80
