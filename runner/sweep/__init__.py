"""Orders the jobs of a run, and resumes one."""
