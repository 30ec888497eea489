version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=toolkernel
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=toolkernel
