# An autoscaling AWS cluster for `ray up`: a CPU head, and spot GPU workers from none up to eight.
# It needs the bucket and the roles of deploy/aws.yaml, and nothing to be filled in.
# It is checked against Ray's schema, and has never been launched. See docs/clusters.md.
cluster_name: adaptmt
auth_mode: token
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head plans and commits steps. With no CPUs to offer, it is given none of their work.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: adaptmt-head}
      # EC2 looks up its newest Ubuntu 24.04 with NVIDIA's driver, in any region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: adaptmt-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  ~/project/constraints.txt: constraints.txt
  ~/project/pyproject.toml: pyproject.toml

setup_commands:
  - test -d ~/uv || python3 -m pip install --target ~/uv uv
  - test -d ~/venv || ~/uv/bin/uv venv --python 3.14 ~/venv
  - grep -q '~/venv/bin' ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - >-
    ~/uv/bin/uv pip install --python ~/venv --compile-bytecode --extra gpu
    --requirements ~/project/pyproject.toml --constraints ~/project/constraints.txt

head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - aws sts get-caller-identity --query Account --output text > ~/account
  # MLflow listens on the private network. Ray's security group admits only SSH and its own nodes.
  - >-
    export HEAD=$(hostname -I | cut -d ' ' -f 1);
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    setsid --fork flock --nonblock ~/mlflow.lock mlflow server --host=$HEAD --port=5000 --workers=2
    --backend-store-uri=sqlite:///$HOME/mlflow.db
    --artifacts-destination=s3://adaptmt-$(cat ~/account)/mlflow
    >> ~/mlflow.log 2>&1 < /dev/null; sleep 1
  - >-
    ulimit -n 65536; export ADAPTMT_OUTPUT_ROOT=s3://adaptmt-$(cat ~/account);
    export MLFLOW_TRACKING_URI=http://$(hostname -I | cut -d ' ' -f 1):5000;
    ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; export MLFLOW_TRACKING_URI=http://$RAY_HEAD_IP:5000;
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
