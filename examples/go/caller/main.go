// Caller lists tools, executes a call, replays it, and watches and cancels another.
//
//	caller [ADDRESS]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"toolkernel.invalid/toolkernel"
)

func main() {
	flag.Parse()
	if err := run(context.Background(), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, address string) error {
	kernel, err := toolkernel.New(toolkernel.Config{Target: address})
	if err != nil {
		return err
	}
	defer kernel.Close()
	session := fmt.Sprint("go-", time.Now().UnixNano())

	tools, err := kernel.Tools(ctx)
	if err != nil {
		return err
	}
	for _, tool := range tools {
		fmt.Println("tool:", tool.Name)
	}

	// The second time, the key is already recorded, so the tool does not run.
	add := toolkernel.Call{ID: "call_0", SessionID: session, Tool: "go.add", Input: []byte(`{"a": 9007199254740992, "b": 1}`)}
	for range 2 {
		reply, err := kernel.Execute(ctx, add, nil)
		if err != nil {
			return err
		}
		fmt.Printf("result: %s, replayed: %t\n", reply.Result.Content, reply.Replayed)
	}

	sleep := toolkernel.Call{ID: "call_1", SessionID: session, Tool: "go.sleep", Input: []byte(`{"seconds": 60}`)}
	return cancelOnceRunning(ctx, kernel, sleep)
}

func cancelOnceRunning(ctx context.Context, kernel *toolkernel.Client, call toolkernel.Call) error {
	start, err := kernel.LastSequence(ctx)
	if err != nil {
		return err
	}
	if _, err := kernel.Execute(ctx, call, &toolkernel.Options{Wait: toolkernel.UntilRecorded}); err != nil {
		return err
	}
	for event, err := range kernel.Watch(ctx, start, toolkernel.EventFilter{SessionID: call.SessionID}) {
		if err != nil {
			return err
		}
		fmt.Println("event:", event.Kind)
		if event.Result != nil {
			break
		}
		if event.Progress != nil {
			if _, err := kernel.Cancel(ctx, "enough", call.Key()); err != nil {
				return err
			}
		}
	}
	return nil
}
