"""The nouns that every other folder uses: job, record, backend, kernel, check, errors."""
