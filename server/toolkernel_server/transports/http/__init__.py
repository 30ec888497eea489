"""The HTTP port: the RPCs, health checks, AG-UI and MCP. `app` lists the routes."""
