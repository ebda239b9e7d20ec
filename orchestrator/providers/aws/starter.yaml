# EC2, with the credentials that the AWS command line would use. It costs money until it is down.
cluster_name: my-cluster
provider:
  type: aws
  region: us-west-2 # EDIT
  cache_stopped_nodes: false # Terminate released machines, rather than stop them and pay for their disks.

max_workers: 4
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    node_config: {InstanceType: m5.large}
  worker:
    node_config: {InstanceType: m5.xlarge}
    min_workers: 0 # Pending work brings more, up to max_workers.

rayfleet:
  autostop_minutes: 60 # The whole cluster goes down after an hour without use, and what is on its disks with it.
  # max_hourly_cost: 5 # In dollars. Nothing is launched that would take the cluster above it.
  workdir: . # Mirrored to ~/workdir on every node, less what .gitignore excludes. `rayfleet sync` sends edits.
file_mounts: {} # REMOTE: LOCAL, such as {~/data: ../data}. A change there runs setup again.
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

# Ray is installed where the image has none. `setup_commands` would replace that default.
