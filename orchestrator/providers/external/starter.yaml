# Machines from a class that is written against Ray's NodeProvider. They must take plain SSH.
cluster_name: my-cluster
provider:
  type: external
  module: my_package.my_module.MyProvider # EDIT: this machine's Ray must be able to import it
  # Any other key here is for that class.

auth: {ssh_user: ubuntu} # With `ssh_private_key`, unless the class makes a key.

max_workers: 4
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    node_config: {} # EDIT: whatever the class takes
  worker:
    node_config: {}
    resources: {CPU: 4}
    min_workers: 0 # Pending work brings more, up to max_workers.

rayfleet:
  workdir: . # Mirrored to ~/workdir on every node, less what .gitignore excludes. `rayfleet sync` sends edits.
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

setup_commands: ['pip install "ray[default]"']
head_setup_commands: [pip install my-package] # EDIT: the head calls the class too
