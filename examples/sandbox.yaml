# Real Ray nodes on this machine. Run from the project's root: rayfleet up examples/sandbox.yaml
cluster_name: example
provider:
  type: sandbox
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 1}
  worker:
    resources: {CPU: 1}
    min_workers: 0
    max_workers: 2
    idle_timeout_s: 10
file_mounts:
  ~/estimate_pi.py: examples/estimate_pi.py
