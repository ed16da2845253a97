"""The Slurm backend. A submitted job needs no driver: all that is known of it is in the spool."""
