"""Model-written kernels for the ops of an LLM layer. Each wrong one has a fault of a kind that libraries have had."""
