"""A real HTCondor pool and Slurm cluster on this machine, behind the demo and the tests."""
