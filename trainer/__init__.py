"""Environments, storage, networks, algorithms, the loop and reports."""
