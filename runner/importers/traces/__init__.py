"""Turns a trace of torch.profiler into cases."""
