"""The ops that make or take quantised tensors."""
