# Azure, with your `az login`. It needs `pip install 'rayfleet[azure]'`, and costs money until it is down.
cluster_name: my-cluster
provider:
  type: azure
  location: westus2
  resource_group: ray-cluster # It is made if it does not exist.
  # subscription_id: 00000000-0000-0000-0000-000000000000 # Otherwise the one that `az` uses.
  cache_stopped_nodes: false # With true, machines are kept for a faster start, and their disks go on billing.

max_workers: 4
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    node_config:
      azure_arm_parameters: &machine
        vmSize: Standard_D2s_v3
        imagePublisher: Canonical
        imageOffer: ubuntu-24_04-lts
        imageSku: server
        imageVersion: latest
        osDiskSize: 64
  worker:
    node_config:
      azure_arm_parameters: {<<: *machine, vmSize: Standard_D4s_v3} # Add `priority: Spot` to pay less.
    min_workers: 0 # Pending work brings more, up to max_workers.

rayfleet:
  autostop_minutes: 60 # The whole cluster goes down after an hour without use, and what is on its disks with it.
  # max_hourly_cost: 5 # In dollars. Nothing is launched that would take the cluster above it.
  workdir: . # Mirrored to ~/workdir on every node, less what .gitignore excludes. `rayfleet sync` sends edits.
file_mounts: {} # REMOTE: LOCAL, such as {~/data: ../data}. A change there runs setup again.
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

# Ray is installed where the image has none. `setup_commands` would replace that default.
