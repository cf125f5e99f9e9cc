# LUMI-G. The queue limits are those of 2024.
source: >-
  github.com/Lumi-supercomputer: lumi-userguide at 6c3a26c (2024-10-15), LUMI-AI-Guide at a7e3387,
  LUMI-EasyBuild-docs (2026-03-12)
date: 2026-05-19

cpu: x86_64
gpus: [gfx90a]
driver: 6.3 # from the ROCm 6.3.4 release
runtime: singularity
cores_per_node: 56 # of 64: a job that asks for more never starts
gpus_per_node: 8

needs_account: true
queue: small-g
queues:
  small-g: {max_nodes: 4, max_time: 3d}
  standard-g: {max_nodes: 1024, max_time: 2d}
  dev-g: {max_nodes: 32, max_time: 3h, max_jobs: 2}
time: 30m
gpu_request: gpus-per-node
default_gpus: 1
gpu_directives: [--mem-per-gpu=60G]

# A project's directories are links, so binding /scratch itself would not show them.
binds: [/scratch/$SLURM_JOB_ACCOUNT, /project/$SLURM_JOB_ACCOUNT, /flash/$SLURM_JOB_ACCOUNT]

several_nodes:
  env:
    NCCL_SOCKET_IFNAME: hsn
    NCCL_NET_GDR_LEVEL: 3
