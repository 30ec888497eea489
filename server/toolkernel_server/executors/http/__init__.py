"""Calls an HTTP endpoint. The MCP executor uses the same client."""
