"""All contact with Hydra's plugins, Slurm and Ray."""
