"""What a repro script includes: loading, calling and judging a kernel. It imports nothing else of ours."""
