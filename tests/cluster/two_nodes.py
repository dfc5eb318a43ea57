"""A program that runs a Ray cluster on loopback. It prints the address, then obeys `add` and `remove` until EOF."""

import sys

from updater.cluster.runtime import LOOPBACK, NODE, guarded

QUICK_TO_MISS_A_NODE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}

if __name__ == "__main__":
    with guarded():
        from ray.cluster_utils import Cluster

        settings = NODE | {"num_cpus": 2, "node_ip_address": LOOPBACK}
        head = settings | {"_system_config": QUICK_TO_MISS_A_NODE}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            second = cluster.add_node(**settings)
            print(cluster.address, flush=True)
            for order in sys.stdin:
                if order.strip() == "remove":
                    cluster.remove_node(second, allow_graceful=False)
                else:
                    second = cluster.add_node(**settings)
                print("done", flush=True)
        finally:
            cluster.shutdown()
