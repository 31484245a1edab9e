"""Number formats, error budgets and judging. Pure functions."""
