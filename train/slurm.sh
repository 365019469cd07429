#!/usr/bin/env bash
# Pack OU-MVLP, train `fused` and evaluate it, on every GPU of some machines:
#
#   sbatch train/slurm.sh DATA WORK
#
# WORK is a folder that all the machines share. If the job is stopped, submit it again: it resumes.
# Fit the #SBATCH lines and --memory, which is for each GPU, to your cluster. This script has not
# been run on one.
#
#SBATCH --job-name=gaittorch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00
set -euo pipefail

data=$1 work=$2
export GAITTORCH_CACHE="$work/cache"
export OMP_NUM_THREADS=$((SLURM_CPUS_PER_TASK / SLURM_GPUS_ON_NODE))
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

everywhere() {
    srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
        --rdzv-backend=c10d --rdzv-endpoint="$first:29500" --rdzv-id="$SLURM_JOB_ID-$1" \
        -m gaittorch "$@" --memory 16GB
}

everywhere pack "$data" "$work/store"
everywhere train "$work/store" --protocol ou-mvlp -o "$work/fused.model"
everywhere evaluate "$work/store" --protocol ou-mvlp --model "$work/fused.model" \
    --json "$work/result.json" --report "$work/report.html"
