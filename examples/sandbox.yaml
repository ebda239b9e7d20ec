# Real Ray nodes on this machine. Run from the project's root: rayfleet up examples/sandbox.yaml
cluster_name: example
provider:
  type: sandbox
min_workers: 2
max_workers: 2
file_mounts:
  ~/estimate_pi.py: examples/estimate_pi.py
