"""Training in a container on another machine, driven through its Docker engine."""
