// Provider offers two tools to a kernel.
//
//	provider [ADDRESS]
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/big"
	"net"
	"time"

	"google.golang.org/grpc"

	pb "toolkernel.invalid/toolkernel/v1"
)

type provider struct {
	pb.UnimplementedToolProviderServiceServer
}

type steps = grpc.ServerStreamingServer[pb.CallToolResponse]

func (provider) ListTools(context.Context, *pb.ToolProviderServiceListToolsRequest) (*pb.ToolProviderServiceListToolsResponse, error) {
	return &pb.ToolProviderServiceListToolsResponse{Tools: []*pb.ToolSpec{{
		Name:        "add",
		Description: "Add two integers of any size.",
		InputSchemaJson: `{"type": "object", "required": ["a", "b"],
			"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}`,
		ReadOnly: true,
	}, {
		Name:            "sleep",
		Description:     "Wait for some seconds.",
		InputSchemaJson: `{"type": "object", "required": ["seconds"], "properties": {"seconds": {"type": "number"}}}`,
		ReadOnly:        true,
	}}}, nil
}

func (provider) CallTool(request *pb.CallToolRequest, stream steps) error {
	output, err := run(request.Call.ToolName, []byte(request.Call.GetInputJson()), stream)
	result := &pb.ToolResult{OutputJson: output}
	if err != nil {
		result.Error = &pb.ErrorDetail{Message: err.Error()}
	}
	return stream.Send(&pb.CallToolResponse{Step: &pb.CallToolResponse_Result{Result: result}})
}

func run(tool string, inputJSON []byte, stream steps) (string, error) {
	var input struct {
		A, B    big.Int
		Seconds float64
	}
	if err := json.Unmarshal(inputJSON, &input); err != nil {
		return "", err
	}
	switch tool {
	case "add":
		return input.A.Add(&input.A, &input.B).String(), nil
	case "sleep":
		return "null", sleep(input.Seconds, stream)
	}
	return "", fmt.Errorf("there is no tool named %q", tool)
}

func sleep(seconds float64, stream steps) error {
	if seconds < 0 || seconds > 86400 {
		return fmt.Errorf("cannot sleep for %g seconds", seconds)
	}
	progress := &pb.CallToolResponse_Progress{Progress: &pb.Progress{Message: "sleeping"}}
	if err := stream.Send(&pb.CallToolResponse{Step: progress}); err != nil {
		return err
	}
	select {
	case <-time.After(time.Duration(seconds * float64(time.Second))):
		return nil
	case <-stream.Context().Done(): // The call was cancelled, or timed out.
		return stream.Context().Err()
	}
}

func main() {
	flag.Parse()
	listener, err := net.Listen("tcp", cmp.Or(flag.Arg(0), "127.0.0.1:50061"))
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterToolProviderServiceServer(server, provider{})
	fmt.Println("listening on", listener.Addr())
	log.Fatal(server.Serve(listener))
}
