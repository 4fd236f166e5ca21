"""Worker processes and the pool that gathers their steps. Nothing here imports torch."""
