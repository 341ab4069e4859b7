#!/usr/bin/env bash
# sbatch scripts/l2hmc.sbatch [key=value ...], with the environment of l2hmc activated.
#SBATCH --job-name=l2hmc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@300
#SBATCH --requeue
#SBATCH --open-mode=append

# A requeued job keeps its id, and so resumes its folder.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" l2hmc "outdir=runs/$SLURM_JOB_ID" "$@"
status=$?

# 140: the run took SIGUSR2, saved and stopped.
if [ $status -eq 140 ]; then exec scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
