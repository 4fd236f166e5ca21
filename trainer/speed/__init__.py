"""Where a run's time goes, and the measurements behind `auto` and `headlight bench`."""
