# Compute Engine, with your application default credentials. It costs money until it is down.
cluster_name: my-cluster
provider:
  type: gcp
  project_id: # EDIT: an existing project
  region: us-west1
  availability_zone: us-west1-a,us-west1-b # Tried in this order.

max_workers: 4
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    node_config:
      machineType: n2-standard-2
      disks: &disks
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 50
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  worker:
    node_config: {machineType: n2-standard-4, disks: *disks}
    min_workers: 0 # Pending work brings more, up to max_workers.

rayfleet:
  autostop_minutes: 60 # The whole cluster goes down after an hour without use, and what is on its disks with it.
  # max_hourly_cost: 5 # In dollars. Nothing is launched that would take the cluster above it.
  workdir: . # Mirrored to ~/workdir on every node, less what .gitignore excludes. `rayfleet sync` sends edits.
file_mounts: {} # REMOTE: LOCAL, such as {~/data: ../data}. A change there runs setup again.
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

# Ray is installed where the image has none. `setup_commands` would replace that default.
