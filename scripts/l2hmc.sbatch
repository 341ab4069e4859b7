#!/usr/bin/env bash
# sbatch scripts/l2hmc.sbatch [key=value ...], with the environment of l2hmc activated.
# For GPUs, give sbatch --gpus-per-node=N --ntasks-per-node=N.
#SBATCH --job-name=l2hmc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR2@300
#SBATCH --requeue
#SBATCH --open-mode=append

# A requeued job keeps its id, and so resumes its folder.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" l2hmc "outdir=runs/$SLURM_JOB_ID" "$@" &
step=$!

# The signal comes to this script, which passes it on. srun's status cannot tell a stop from an
# error: once one rank has saved and left, Slurm kills the others.
out_of_time=
trap 'out_of_time=yes; kill -USR2 $step' USR2
wait $step
status=$?
if [ -n "$out_of_time" ]; then
    wait $step || exec scontrol requeue "$SLURM_JOB_ID"
    status=0
fi
exit $status
