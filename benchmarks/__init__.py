"""`make bench`. docs/performance.md has the method."""

import os

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # It starts processes while gRPC is at work.
