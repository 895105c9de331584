#!/bin/bash
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time is up, Slurm sends USR1 to this script.
#SBATCH --signal=B:USR1@300

# Have the training save and stop.
trap 'out_of_time=yes; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python sb3_experiment.py "$@" &
wait $! || wait $! # A trap interrupts the first wait.
status=$?

# The status cannot tell why it stopped: srun also reports 143 when a task has failed.
preempted_at=$(squeue --noheader --job "$SLURM_JOB_ID" --Format PreemptTime)
if [[ $status -ne 0 && ($out_of_time || $preempted_at == [0-9]*) ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
