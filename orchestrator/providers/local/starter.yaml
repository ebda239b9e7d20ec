# Machines that you reach by SSH. Each needs Ray, or setup commands that install it.
cluster_name: my-cluster
provider:
  type: local
  head_ip: head.example.com # EDIT: an address, a name, or a Host of your ~/.ssh/config
  worker_ips: [node1.example.com, node2.example.com] # EDIT: each may be user@host:port

# Without this section, your SSH agent and ~/.ssh/config are used.
# auth: {ssh_user: ubuntu, ssh_private_key: ~/.ssh/id_ed25519}

# All hosts join, unless you let idle ones go:
# min_workers: 0

rayfleet:
  workdir: . # Mirrored to ~/workdir on every node, less what .gitignore excludes. `rayfleet sync` sends edits.
file_mounts: {} # REMOTE: LOCAL, such as {~/data: ../data}. A change there runs setup again.
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

setup_commands: [] # Run once on each node, such as [pip install "ray[default]"]
