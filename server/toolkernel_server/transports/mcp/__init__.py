"""Serves the kernel over MCP: at /mcp (`endpoint`), and on standard input and output (`stdio`).

It is a caller of the kernel's RPCs, through the client's `Transport`, so the same code serves a
kernel in this process and one behind gRPC. The kernel enforces every rule, and stores all that must
survive a restart. Nothing outside this package imports the MCP SDK's server, which is large.
"""
