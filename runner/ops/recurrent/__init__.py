"""The ops that carry a state along a sequence."""
