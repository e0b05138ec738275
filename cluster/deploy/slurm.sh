#!/usr/bin/env bash
# One run on a Slurm allocation. With coteach's environment active, and its options after the script's name:
#   sbatch slurm.sh --train /shared/data --time-budget 3h45m
# The home folder, or COTEACH_STORAGE, must be shared by the nodes. A requeued job continues the run.
#SBATCH --job-name=coteach
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# This script runs on the first node, which is the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
size=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}")
trap 'jobs -p | xargs --no-run-if-empty kill' EXIT

srun --nodes=1 --ntasks=1 --nodelist="${nodes[0]}" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray start --block --head --port "$port" --include-dashboard=false "${size[@]}" &
for node in "${nodes[@]:1}"; do
    srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        ray start --block --address "$address" "${size[@]}" &
done

export RAY_ADDRESS=$address
has_all_nodes="import ray, sys; ray.init(); sys.exit(len(ray.nodes()) < ${#nodes[@]})"
until python -c "$has_all_nodes" &>/dev/null; do
    if ((SECONDS > 600)); then
        echo "Ray has not started on all ${#nodes[@]} nodes in ten minutes." >&2
        exit 1
    fi
    sleep 5
done

python -m orchestrator.pipeline "$@"
