#!/bin/sh
# Each job runs Snakemake again, for its one rule. Name an environment, of the same version, that the workers can read.
environment=/cvmfs/software.example.org/snakemake
export HOME="$PWD" PATH="$environment/bin:${PATH:-/usr/bin:/bin}"
exec snakemake "$@"
