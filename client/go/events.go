package toolkernel

import (
	"context"
	"io"
	"iter"
	"time"

	pb "toolkernel.invalid/toolkernel/v1"
)

// EventKind names a step in the life of a call.
type EventKind string

// The last five kinds end a call, and their events have a Result. Only CallResolved can come later,
// and only to a watch that names it.
const (
	ToolQueued        EventKind = "tool_queued"
	ToolStarted       EventKind = "tool_started"
	ToolProgress      EventKind = "tool_progress"
	ToolRetrying      EventKind = "tool_retrying"
	ToolReconciling   EventKind = "tool_reconciling"
	CallResolved      EventKind = "call_resolved"
	ApprovalRequested EventKind = "approval_requested"
	ApprovalDecided   EventKind = "approval_decided"
	ToolCompleted     EventKind = "tool_completed"
	ToolFailed        EventKind = "tool_failed"
	ToolCancelled     EventKind = "tool_cancelled"
	ToolTimedOut      EventKind = "tool_timed_out"
	ToolLost          EventKind = "tool_lost"
)

// Event is one step in the life of a call. What the tool's redact setting names is masked.
type Event struct {
	// Sequence is the event's place in the log. It rises, and may have gaps.
	Sequence int64
	Kind     EventKind
	Time     time.Time
	// Call is the call as it stood after this step.
	Call    RecordedCall
	Context ExecutionContext
	// Result is set on the event that ends a call, and on no other.
	Result *Result
	// Progress is set on ToolProgress.
	Progress *Progress
	// Reason says, on ToolRetrying and ToolReconciling, what went wrong with the attempt before.
	Reason string
}

// Progress is a tool's own report of how far it has come.
type Progress struct {
	Message string
	// Fraction is from 0 to 1, or nil if the tool does not know.
	Fraction *float64
}

// EventFilter chooses events. An event must match every field that is set.
type EventFilter struct {
	SessionID string
	CallID    string
	Tool      string
	Kinds     []EventKind
	// StopAtEnd ends the watch where the log ends, instead of waiting for more.
	StopAtEnd bool
}

// Watch yields the events after a sequence in order, each once, across reconnects and restarts. Pass
// 0 for all that the server keeps, or [Client.LastSequence] for those from now on.
//
// An error is the last thing that it yields. [ErrOutOfRange] means that events were pruned.
func (c *Client) Watch(ctx context.Context, after int64, filter EventFilter) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		kinds, err := eventKinds.numbersOf(filter.Kinds)
		if err != nil {
			yield(Event{}, err)
			return
		}
		request := &pb.WatchEventsRequest{
			AfterSequence: new(after),
			SessionId:     filter.SessionID,
			CallId:        filter.CallID,
			ToolName:      filter.Tool,
			Kinds:         kinds,
			StopAtEnd:     filter.StopAtEnd,
		}
		stream := resuming(ctx, c, c.kernel.WatchEvents, request)
		defer stream.close()
		for {
			response, err := stream.next()
			if err != nil {
				if err != io.EOF {
					yield(Event{}, err)
				}
				return
			}
			for _, event := range mapped(response.Events, readEvent) {
				// A kind without a name comes from a newer server.
				if event.Kind != "" && !yield(event, nil) {
					return
				}
			}
			request.AfterSequence = &response.Sequence
		}
	}
}

// LastSequence returns the place where the log now ends. A watch from there misses nothing that
// happens after LastSequence has returned.
func (c *Client) LastSequence(ctx context.Context) (int64, error) {
	stream := resuming(ctx, c, c.kernel.WatchEvents, &pb.WatchEventsRequest{StopAtEnd: true})
	defer stream.close()
	response, err := stream.next()
	return response.GetSequence(), err
}
