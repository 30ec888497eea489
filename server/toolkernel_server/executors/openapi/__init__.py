"""Serves each operation of an OpenAPI or Swagger description as a tool."""
