"""A real HTCondor pool and Slurm cluster on this machine, behind the demo and the tests."""

import warnings

# Raised when the lab imports asyncssh, about key types that nobody chose.
warnings.filterwarnings("ignore", module=r"asyncssh\.")
