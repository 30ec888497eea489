"""The two clients. Each operation is written once, and reaches a server through `_shared.rpc`."""
