// Pinger watches events on plain stubs, with keepalive pings as often as the server allows.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	pb "toolkernel.invalid/toolkernel/v1"
)

func main() {
	conn, err := grpc.NewClient(os.Args[1],
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, PermitWithoutStream: true}))
	if err != nil {
		log.Fatal(err)
	}
	watch, err := pb.NewKernelServiceClient(conn).WatchEvents(context.Background(), &pb.WatchEventsRequest{})
	if err != nil {
		log.Fatal(err)
	}
	for {
		message, err := watch.Recv()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(message.Events), "events")
	}
}
