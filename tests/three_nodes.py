"""A cluster on loopback: a head with a CPU, and two nodes with a pretend GPU each.

It takes `add` and `remove` on standard input, and answers each with a line.
"""

import os
import sys
import tempfile
from itertools import count
from pathlib import Path

from ray.cluster_utils import Cluster


def main(caches, port, dashboard, agent):
    tempfile.TMP_MAX = 1000  # Ray names no more nodes than this, which Python sets to 20
    cluster, numbers, nodes = Cluster(), count(), []

    def add(**options):
        """Each has its own copies from S3, and its own copy of a job's code."""
        number = next(numbers)
        os.environ["ADAPTMT_CACHE"] = str(Path(caches, str(number)))
        if number:  # a driver that joins needs the usual folder
            options["runtime_env_dir_name"] = f"code-{number}"
        nodes.append(cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", **options))

    add(
        gcs_server_port=int(port),
        include_dashboard=True,
        dashboard_port=int(dashboard),
        dashboard_agent_listen_port=int(agent),
        _system_config={"health_check_period_ms": 500},
    )
    add(num_gpus=1)
    add(num_gpus=1)
    print("done", flush=True)
    for line in sys.stdin:
        if line.strip() == "add":
            add(num_gpus=1)
        else:
            cluster.remove_node(nodes.pop(), allow_graceful=False)
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
