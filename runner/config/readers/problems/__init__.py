"""Reads the problems of KernelBench, FlashInfer Trace and SOL-ExecBench as ops. It runs none of their code."""
