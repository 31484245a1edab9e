"""KernelBench."""
