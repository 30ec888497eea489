// Caller lists tools, executes a call, replays it, and watches and cancels another.
//
//	caller [ADDRESS]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "toolkernel/v1"
)

func main() {
	flag.Parse()
	if err := run(cmp.Or(flag.Arg(0), "127.0.0.1:50051")); err != nil {
		log.Fatal(err)
	}
}

func run(address string) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	kernel := pb.NewKernelServiceClient(conn)
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	session := fmt.Sprint("go-", time.Now().UnixNano())
	call := func(id, tool, input string) *pb.ToolCall {
		arguments := &pb.ToolCall_InputJson{InputJson: input}
		return &pb.ToolCall{Id: id, SessionId: session, ToolName: tool, Arguments: arguments}
	}

	listing, err := kernel.ListTools(ctx, &pb.ListToolsRequest{})
	if err != nil {
		return err
	}
	for _, tool := range listing.Tools {
		fmt.Println("tool:", tool.Name)
	}

	// The second time, the key is already recorded, so the tool does not run.
	add := &pb.ExecuteRequest{Call: call("call_0", "go.add", `{"a": 9007199254740992, "b": 1}`)}
	for range 2 {
		reply, err := kernel.Execute(ctx, add)
		if err != nil {
			return err
		}
		fmt.Printf("result: %s, replayed: %t\n", reply.Result.Content, reply.Replayed)
	}

	watch, err := kernel.WatchEvents(ctx, &pb.WatchEventsRequest{SessionId: session})
	if err != nil {
		return err
	}
	if _, err := watch.Recv(); err != nil { // The first message confirms the subscription.
		return err
	}
	sleep := call("call_1", "go.sleep", `{"seconds": 60}`)
	if _, err := kernel.Execute(ctx, &pb.ExecuteRequest{Call: sleep, Wait: pb.Wait_WAIT_NONE}); err != nil {
		return err
	}
	for {
		message, err := watch.Recv()
		if err != nil {
			return err
		}
		for _, event := range message.Events {
			fmt.Println("event:", event.Kind)
			if event.Result != nil {
				return nil
			}
			if event.Progress != nil {
				ref := &pb.CallRef{Id: sleep.Id, SessionId: session}
				if _, err := kernel.Cancel(ctx, &pb.CancelRequest{Call: ref, Reason: "enough"}); err != nil {
					return err
				}
			}
		}
	}
}
