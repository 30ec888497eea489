"""The contract suite for executors. Subclass ExecutorContract in a test module."""

from toolkernel_server.testing.contract import ExecutorContract, Sample

__all__ = ["ExecutorContract", "Sample"]
