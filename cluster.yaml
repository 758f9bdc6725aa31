# An autoscaling AWS cluster for `ray up`: a CPU head, and spot GPU workers from none up to eight.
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
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

file_mounts:
  ~/constraints.txt: constraints.txt

setup_commands:
  # Every node must see the output. Put your NFS or EFS server here.
  - command -v mount.nfs4 || (sudo apt-get update && sudo apt-get install --yes nfs-common)
  - sudo mkdir -p /mnt/adaptmt
  - mountpoint -q /mnt/adaptmt || sudo mount -t nfs4 YOUR_FILE_SERVER:/ /mnt/adaptmt
  - test -w /mnt/adaptmt || sudo chown ubuntu /mnt/adaptmt
  - test -d ~/venv || conda create --yes --prefix ~/venv --channel conda-forge python=3.14
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - >-
    ~/venv/bin/pip install --constraint ~/constraints.txt babel boto3 faiss-gpu filelock
    httpx2 huggingface-hub jinja2 langcodes lxml markdown-it-py mlflow numpy openpyxl
    optuna plotly psutil py3langid
    pyarrow pydantic python-calamine 'ray[data,default,train,tune]' regex requests rich
    ruamel.yaml sacrebleu sacremoses safetensors sentencepiece sentencex torch transformers typer
    unicode-rbnf webencodings

head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # MLflow listens on the private network. Ray's security group admits only SSH and its own nodes.
  - >-
    export HEAD=$(hostname -I | cut -d ' ' -f 1);
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    setsid --fork flock --nonblock ~/mlflow.lock mlflow server --host=$HEAD --port=5000 --workers=2
    --backend-store-uri=sqlite:///$HOME/mlflow.db --artifacts-destination=/mnt/adaptmt/mlflow
    >> ~/mlflow.log 2>&1 < /dev/null; sleep 1
  - >-
    ulimit -n 65536; export ADAPTMT_OUTPUT_ROOT=/mnt/adaptmt;
    export MLFLOW_TRACKING_URI=http://$(hostname -I | cut -d ' ' -f 1):5000;
    ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; export MLFLOW_TRACKING_URI=http://$RAY_HEAD_IP:5000;
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
