# Real Ray nodes on this machine. It needs Ray beside rayfleet, and no root, sshd or account.
cluster_name: my-sandbox
provider:
  type: sandbox

min_workers: 1 # `up` returns when this many worker nodes answer in Ray.
max_workers: 4 # Pending work brings more, up to this many.
idle_timeout_minutes: 1

rayfleet:
  workdir: . # Mirrored to ~/workdir on every node, less what .gitignore excludes. `rayfleet sync` sends edits.
rsync_exclude: [.git, .env]
