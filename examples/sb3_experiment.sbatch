#!/bin/bash
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time is up, send SIGTERM to what srun has started.
#SBATCH --signal=TERM@300

srun python sb3_experiment.py "$@"
status=$?
if [ "$status" -eq 143 ]; then  # SIGTERM stopped it, and there is more to do.
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
