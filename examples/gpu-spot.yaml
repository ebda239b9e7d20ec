# A team's training cluster on EC2: a small head, and spot GPU nodes that come and go with the work.
# In your project's folder: export HF_TOKEN=...; rayfleet up gpu-spot.yaml
cluster_name: train
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c # The next is tried when one is sold out.
  cache_stopped_nodes: false

max_workers: 8
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    node_config:
      InstanceType: m6i.xlarge # On demand, since the cluster ends with it.
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
    resources: {CPU: 0} # Tasks stay off it.
  gpu-spot:
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
    max_workers: 8
  gpu: # Dearer, so it is bought only while there is no spot capacity.
    node_config:
      InstanceType: g5.2xlarge
      BlockDeviceMappings: *disk
    max_workers: 2

# With no ImageId, the nodes get AWS's Deep Learning Base image, which has the GPU driver.
initialization_commands:
  - python3 -c 'import ensurepip' || { sudo apt-get update && sudo apt-get install -y python3-venv; }
setup_commands:
  - python3 -m venv ~/env && ~/env/bin/pip install "ray[default,train]==2.61.0" torch
  - grep -q env/bin/activate ~/.bashrc || echo 'source ~/env/bin/activate' >> ~/.bashrc
rsync_exclude: [.git, .env]

rayfleet:
  workdir: .
  env: {HF_HOME: /home/ubuntu/hf, NCCL_DEBUG: WARN}
  secrets: [HF_TOKEN]
  max_hourly_cost: 12
  autostop_minutes: 30
  archive: s3://my-bucket/rayfleet # EDIT
  outputs: [checkpoints] # ~/workdir/checkpoints on the head.
  authorized_keys: [] # A line for each teammate, from their ~/.ssh/id_ed25519.pub.
