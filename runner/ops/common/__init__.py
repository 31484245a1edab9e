"""The tensor work that several ops share: drawing inputs, and the float64 arithmetic."""
