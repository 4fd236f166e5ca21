"""The environments and scripted players that the benchmarks train on."""
