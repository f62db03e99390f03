#!/bin/sh
# sbatch deploy/featcore.sbatch RUN.toml, with featcore on the PATH.
# This job is the driver, and the run file's [slurm] section asks for the workers' jobs.
#SBATCH --job-name featcore-driver
#SBATCH --cpus-per-task 1
#SBATCH --mem 2G
#SBATCH --time 12:00:00
#SBATCH --requeue
#SBATCH --open-mode append

# A job that is requeued, or submitted again, goes on from the last checkpoint.
exec featcore run --direct "${1:?name a run file}"
