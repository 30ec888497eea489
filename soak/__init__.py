"""`make soak`: real servers under load and faults, and then one checker for each promise."""

import os

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # It starts processes while gRPC is at work.
