"""FlashInfer Trace, and SOL-ExecBench, which extends it."""
