# Known failures of installed libraries. The doctor command shows them, but they are not this machine's fault.
- {kernel: sage, check: large_values, reason: "its float16 sums overflow when V is large"}
- {kernel: sage, check: inputs_unchanged, reason: "its smoothing overwrites K"}
