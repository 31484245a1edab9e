"""The doctor command: experiments that show whether this machine can be trusted."""
