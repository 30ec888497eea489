package toolkernel

import (
	"context"
	"time"
)

// cancelTimeout is the longest that an interrupted caller spends on cancelling.
const cancelTimeout = 5 * time.Second

// Wait says when [Client.Execute] returns.
type Wait int

const (
	// UntilResult waits for the result, through approvals too.
	UntilResult Wait = iota
	// UntilPaused also returns if the call pauses for approval.
	UntilPaused
	// UntilRecorded returns as soon as the server has recorded the call.
	UntilRecorded
)

// Options are the terms on which to run a call. When a call is sent again, its first Context,
// Timeout and Retry stand.
type Options struct {
	Wait    Wait
	Context ExecutionContext

	// Timeout limits each attempt at the server. It can shorten the tool's own, but not extend it.
	Timeout time.Duration

	// Retry replaces the tool's own policy.
	Retry *RetryPolicy

	// Secrets are for the tool alone, and are never stored. While the client waits, it sends them
	// again to a server that has restarted or has taken the call over.
	Secrets map[string]string

	// OnEvent gets the call's events in order, on the goroutine that called Execute. It needs the
	// role "watch". Events from before the request are not repeated, so a replay has none.
	OnEvent func(Event)

	// KeepRunning leaves the call running at the server if the context ends. Send it again to go on
	// waiting.
	KeepRunning bool
}

// BatchOptions are the terms that the calls of a batch share.
type BatchOptions struct {
	Options

	// MaxConcurrency is how many of the calls may be under way at once. With 0 all may, and with 1
	// they run in order.
	MaxConcurrency int32

	// FailFast makes the first call that does not succeed cancel those that are unfinished.
	FailFast bool
}

// Execute runs a tool and waits for its result. The options may be nil. Every error is a
// [*CallError].
//
// If ctx is cancelled or its deadline passes, Execute cancels the call, which takes up to 5 s more
// if the server is away, and returns an error that matches ctx.Err(). The call's id is then used
// up: sending it again gives the cancelled result. See [Options.KeepRunning].
func (c *Client) Execute(ctx context.Context, call Call, options *Options) (*Reply, error) {
	replies, err := c.complete(ctx, newExchange(c, []Call{call}, BatchOptions{Options: orZero(options)}, false))
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

// ExecuteBatch is like [Client.Execute] for several calls, which the server records in one step.
// The replies are in the order of the calls.
func (c *Client) ExecuteBatch(ctx context.Context, calls []Call, options *BatchOptions) ([]*Reply, error) {
	return c.complete(ctx, newExchange(c, calls, orZero(options), true))
}

func (c *Client) complete(ctx context.Context, x *exchange) ([]*Reply, error) {
	var err error
	if x.options.OnEvent == nil {
		err = x.run(ctx)
	} else {
		err = x.runWithEvents(ctx)
	}
	if err == nil {
		return x.replies, nil
	}
	failure := &CallError{Calls: x.calls, Err: err}
	// The server remembers a cancel, so one for calls that were never sent would use up their ids.
	if ctx.Err() != nil && x.sent && !x.options.KeepRunning {
		failure.Cancelled = c.cancelInterrupted(ctx, x.calls) == nil
	}
	return nil, failure
}

func (c *Client) cancelInterrupted(ctx context.Context, calls []Call) error {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer stop()
	_, err := c.Cancel(ctx, "the caller was interrupted", mapped(calls, Call.Key)...)
	return err
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
