# One job array, with one task and one GPU for each job. Change a value with hydra.launcher.KEY=VALUE.
defaults:
  - submitit_slurm

partition: null
account: null
gres: gpu:1 # null for a node without GPUs.
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
array_parallelism: 256 # The most jobs that run at once.

signal_delay_s: 120 # The warning before the time limit. It must cover one step and a save.
max_num_timeout: 20 # How often a job that reached its time limit is requeued.
additional_parameters:
  requeue: true # Whatever the cluster's default.
stderr_to_stdout: true
setup:
  - export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK # Some releases of srun do not inherit it.
  - export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
