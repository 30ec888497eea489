version: v2
# This maps the protos' go_package, toolkernel/v1, into this module.
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: toolkernel.invalid
plugins:
  - local: [go, tool, -modfile=tools/go.mod, protoc-gen-go]
    out: .
    opt: module=toolkernel.invalid/toolkernel
  - local: [go, tool, -modfile=tools/go.mod, protoc-gen-go-grpc]
    out: .
    opt: module=toolkernel.invalid/toolkernel
