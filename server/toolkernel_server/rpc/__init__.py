"""The gRPC face of the kernel."""
