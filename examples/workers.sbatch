#!/bin/bash
#SBATCH --job-name=farm
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-gpu=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@30

: "${FARM_URL:?export the URL of the server}"
# Slurm sets CUDA_VISIBLE_DEVICES, and "all" counts within it. With exec, its SIGTERM reaches the supervisor.
exec farm workers start --gpus all --foreground --exit-when-idle 60
