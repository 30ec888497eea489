"""The life of a call. It knows the executor and store protocols, and nothing of gRPC."""
