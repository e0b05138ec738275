# A cluster of AWS machines, with spot GPU workers. Replace the image, the bucket and the MLflow address.
# Fill in the ImageId too: an Ubuntu AMI of your region with Docker, NVIDIA's container toolkit and a driver
# of 580 or later. Ray's default AMI has a driver that is too old for torch.
# Both instance profiles must be able to read the data and to write to the bucket. The head's must also be
# able to start and end instances, with iam:PassRole on the workers' role.
#   ray get-auth-token --generate
#   RAY_AUTH_MODE=token ray up ray-vms.yaml
#   ray dashboard ray-vms.yaml &
#   RAY_AUTH_MODE=token ray job submit --address http://127.0.0.1:8265 -- python -m orchestrator.pipeline \
#     --train s3://my-bucket/data --set resources.gpus_per_worker=0.5 --set resources.max_gpus=8
cluster_name: coteach
max_workers: 8
idle_timeout_minutes: 10

provider: {type: aws, region: us-west-2, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}

docker:
  image: registry.example.com/coteach:0.1.0
  container_name: coteach
  run_options:
    - --env RAY_AUTH_MODE=token
    - --env COTEACH_STORAGE=s3://my-bucket/coteach
    - --env MLFLOW_TRACKING_URI=http://mlflow.example.com:5000
  # Ray only chooses NVIDIA's runtime, which shows a container no GPU unless this names some.
  worker_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=all

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &machine-image ami-FILL-IN
      IamInstanceProfile: {Name: my-coteach-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *machine-image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: my-coteach-workers}
      BlockDeviceMappings: *disk

# The image has everything.
setup_commands: []
head_setup_commands: []
