"""The stubs that `make proto` generates from proto/toolkernel/v1."""
