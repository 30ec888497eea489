package toolkernel

// An exchange follows calls from their first request to their replies.
//
// A call that has its reply is not sent again, because it may have been pruned and would run anew.
//
// Secrets are never stored, so a call that another server takes over waits until it is sent again.
// The caller may have reached that server before the takeover, and then hears nothing of it. So a
// request with secrets is cut short and repeated while it waits. A try that is cut short would not
// tell whether it had recorded the calls, so the first one only records them.
//
// Events are masked, so they are never the source of a reply. They come from a watch that runs
// beside the request, and starts where the log ended before the request was sent.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	pb "toolkernel.invalid/toolkernel/v1"
)

const resendSecretsEvery = 10 * time.Second

var waits = map[Wait]pb.Wait{
	UntilResult:   pb.Wait_WAIT_RESULT,
	UntilPaused:   pb.Wait_WAIT_UNSPECIFIED,
	UntilRecorded: pb.Wait_WAIT_NONE,
}

type exchange struct {
	client  *Client
	calls   []Call
	options BatchOptions
	isBatch bool

	resend  resender
	replies []*Reply
	sent    bool // A try had a connection, so the server may have the calls.
}

func newExchange(client *Client, calls []Call, options BatchOptions, isBatch bool) *exchange {
	calls = slices.Clone(calls)
	for i := range calls {
		if calls[i].ID == "" { // With an id, the call is safe to send again.
			var random [8]byte
			rand.Read(random[:])
			calls[i].ID = fmt.Sprintf("tc_%x", random)
		}
	}
	return &exchange{
		client:  client,
		calls:   calls,
		options: options,
		isBatch: isBatch,
		resend:  resender{client: client},
		replies: make([]*Reply, len(calls)),
	}
}

// run gets a reply for each call.
func (x *exchange) run(ctx context.Context) error {
	wait, ok := waits[x.options.Wait]
	if !ok {
		return fmt.Errorf("toolkernel: %d is not a value of Wait", x.options.Wait)
	}
	ctx, stop := x.client.begin(ctx)
	defer stop()
	if len(x.options.Secrets) == 0 || wait == pb.Wait_WAIT_NONE {
		return x.submit(ctx, wait, 0)
	}
	if err := x.submit(ctx, pb.Wait_WAIT_NONE, 0); err != nil {
		return err
	}
	return x.submit(ctx, wait, resendSecretsEvery)
}

// submit sends the calls that lack a result until each has been answered once more. If repeatEvery
// is not zero, no try lasts longer.
func (x *exchange) submit(ctx context.Context, wait pb.Wait, repeatEvery time.Duration) error {
	unanswered := map[int]bool{}
	for i, reply := range x.replies {
		if reply == nil || reply.Result == nil {
			unanswered[i] = true
		}
	}
	for len(unanswered) > 0 {
		try, cutShort := context.WithCancel(ctx)
		var timer *time.Timer
		if repeatEvery > 0 {
			timer = time.AfterFunc(repeatEvery, cutShort)
		}
		err := x.try(try, wait, unanswered)
		wasCutShort := timer != nil && !timer.Stop()
		cutShort()
		if wasCutShort || len(unanswered) == 0 {
			x.resend.gotThrough()
		} else if err := x.resend.waitAfter(ctx, err); err != nil {
			return err
		}
	}
	return nil
}

// try sends the unanswered calls once, and removes those that get a reply. It returns an error if
// any is left.
func (x *exchange) try(ctx context.Context, wait pb.Wait, unanswered map[int]bool) error {
	var indexes []int
	var calls []*pb.ToolCall
	for i, call := range x.calls {
		if unanswered[i] {
			indexes, calls = append(indexes, i), append(calls, writeCall(call))
		}
	}
	take := func(place int32, reply *Reply) {
		i := indexes[place]
		if earlier := x.replies[i]; earlier != nil {
			reply.Replayed = earlier.Replayed
		}
		x.replies[i] = reply
		delete(unanswered, i)
	}

	if !x.isBatch {
		response, sent, err := x.client.sharer.execute(ctx, writeExecute(calls[0], wait, x.options.Options))
		x.sent = x.sent || sent
		if err == nil {
			take(0, readReply(response))
		}
		return err
	}
	stream, err := x.client.kernel.ExecuteBatch(ctx, writeExecuteBatch(calls, wait, x.options))
	if err != nil {
		return err
	}
	x.sent = true
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			if len(unanswered) == 0 {
				return nil
			}
			return errors.New("toolkernel: the server ended a batch without answering each of its calls")
		}
		if err != nil {
			return err
		}
		x.resend.gotThrough()
		for _, item := range response.Items {
			take(item.Index, readReply(item))
		}
	}
}

// runWithEvents is like run, and gives OnEvent the calls' events meanwhile.
func (x *exchange) runWithEvents(ctx context.Context) error {
	if len(x.calls) == 0 {
		return nil
	}
	cursor, err := x.client.LastSequence(ctx)
	if err != nil {
		return err
	}
	unfinished := map[Key]bool{}
	for _, call := range x.calls {
		unfinished[call.Key()] = true
	}
	follow := func(ctx context.Context, filter EventFilter) error {
		for event, err := range x.client.Watch(ctx, cursor, filter) {
			if err != nil {
				return err
			}
			cursor = event.Sequence
			if key := event.Call.Key(); unfinished[key] {
				if event.Result != nil {
					delete(unfinished, key)
				}
				x.options.OnEvent(event)
			}
		}
		return nil
	}

	// Whichever of the request and the watch ends first stops the other.
	both, stop := context.WithCancel(ctx)
	var request sync.WaitGroup
	var requestErr error
	defer request.Wait() // OnEvent may panic.
	defer stop()
	request.Go(func() {
		requestErr = x.run(both)
		stop()
	})
	filter := narrowestFilter(x.calls)
	watchErr := follow(both, filter)
	watchEndedFirst := both.Err() == nil
	stop()
	request.Wait()
	if requestErr != nil {
		if watchEndedFirst {
			return watchErr
		}
		return requestErr
	}
	if len(unfinished) > 0 {
		// The replies overtook some events. A failure to read those must not cost the replies.
		filter.StopAtEnd = true
		_ = follow(ctx, filter)
	}
	return nil
}

func narrowestFilter(calls []Call) EventFilter {
	filter := EventFilter{SessionID: calls[0].SessionID, CallID: calls[0].ID}
	for _, call := range calls {
		if call.SessionID != filter.SessionID {
			filter.SessionID = ""
		}
		if call.ID != filter.CallID {
			filter.CallID = ""
		}
	}
	return filter
}
