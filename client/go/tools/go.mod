// The generators have a module of their own, so that the client's users do not depend on them.
module toolkernel.invalid/tools

go 1.26.0

require (
	golang.org/x/net v0.59.0 // indirect
	google.golang.org/grpc/cmd/protoc-gen-go-grpc v1.6.2 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

tool (
	google.golang.org/grpc/cmd/protoc-gen-go-grpc
	google.golang.org/protobuf/cmd/protoc-gen-go
)
