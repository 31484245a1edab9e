"""The code of the ops that are read from public benchmarks. See `ProblemCode` for what each module defines."""
