// Follow prints every event, and misses none when the connection breaks or the server restarts.
//
//	follow [ADDRESS]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "toolkernel/v1"
)

func main() {
	flag.Parse()
	conn, err := grpc.NewClient(cmp.Or(flag.Arg(0), "127.0.0.1:50051"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, PermitWithoutStream: true}))
	if err != nil {
		log.Fatal(err)
	}
	request := &pb.WatchEventsRequest{}
	for {
		err := follow(pb.NewKernelServiceClient(conn), request)
		if status.Code(err) != codes.Unavailable {
			log.Fatal(err)
		}
		log.Println("resuming after:", err)
	}
}

// follow keeps the request's cursor at the last message that it has handled.
func follow(kernel pb.KernelServiceClient, request *pb.WatchEventsRequest) error {
	watch, err := kernel.WatchEvents(context.Background(), request, grpc.WaitForReady(true))
	for err == nil {
		var message *pb.WatchEventsResponse
		if message, err = watch.Recv(); err != nil {
			break
		}
		if request.AfterSequence == nil {
			fmt.Println("watching")
		}
		for _, event := range message.Events {
			fmt.Println(event.Call.Id, event.Kind)
		}
		request.AfterSequence = &message.Sequence
	}
	return err
}
