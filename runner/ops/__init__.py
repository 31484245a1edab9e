"""What an op is in a worker, a Problem, with the code that builds one, and the built-in ops."""
