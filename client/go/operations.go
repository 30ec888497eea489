package toolkernel

import (
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "toolkernel.invalid/toolkernel/v1"
)

// Tools returns the tools that this credential may use, in order of name.
func (c *Client) Tools(ctx context.Context) ([]Tool, error) {
	var tools []Tool
	request := &pb.ListToolsRequest{}
	for {
		page, err := unary(ctx, c, c.kernel.ListTools, request)
		if err != nil {
			return nil, err
		}
		tools = append(tools, mapped(page.Tools, readTool)...)
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return tools, nil
		}
	}
}

// Verdict is what the server would do with a new call.
type Verdict string

// VerdictFail means that the tool is unknown, or the input is not acceptable.
const (
	VerdictRun  Verdict = "run"
	VerdictAsk  Verdict = "ask"
	VerdictDeny Verdict = "deny"
	VerdictFail Verdict = "fail"
)

// Preview is what would become of a call.
type Preview struct {
	Verdict Verdict
	// Reason is why a person is asked, or the message of the error whose kind is ErrorKind.
	Reason    string
	ErrorKind ErrorKind
	// RepeatOf is as in [RecordedCall].
	RepeatOf *Key
	// CanBeConfirmed means that the call is denied, and would run with RepeatOf as its
	// [Call.ConfirmedRepeatOf].
	CanBeConfirmed bool
}

// Preview tells whether a new call would run, ask for approval or be denied. It records, runs and
// grants nothing. The execution context may be nil.
func (c *Client) Preview(ctx context.Context, call Call, execution *ExecutionContext) (*Preview, error) {
	request := &pb.PreviewRequest{Call: writeCall(call), Context: writeContext(orZero(execution))}
	response, err := unary(ctx, c, c.kernel.Preview, request)
	if err != nil {
		return nil, err
	}
	return &Preview{
		Verdict:        verdicts[response.Verdict],
		Reason:         response.Reason,
		ErrorKind:      errorKinds[response.ErrorKind],
		RepeatOf:       readKey(response.RepeatOf),
		CanBeConfirmed: response.CanBeConfirmed,
	}, nil
}

// Cancel asks calls to stop, and returns how many of them were unfinished. The model reads the
// reason. A call with one of these keys that arrives later ends as cancelled, without running.
func (c *Client) Cancel(ctx context.Context, reason string, keys ...Key) (int, error) {
	if len(keys) == 0 {
		return 0, nil
	}
	return c.cancel(ctx, reason, &pb.CancelRequest{Calls: mapped(keys, writeKey)})
}

// CancelTurn is like [Client.Cancel], for every call of one turn.
func (c *Client) CancelTurn(ctx context.Context, reason, sessionID string, turn int32) (int, error) {
	return c.cancel(ctx, reason, &pb.CancelRequest{SessionId: sessionID, Turn: &turn})
}

// CancelSession is like [Client.Cancel], for the calls that a session has now. Later ones run.
func (c *Client) CancelSession(ctx context.Context, reason, sessionID string) (int, error) {
	return c.cancel(ctx, reason, &pb.CancelRequest{SessionId: sessionID})
}

func (c *Client) cancel(ctx context.Context, reason string, request *pb.CancelRequest) (int, error) {
	request.Reason = wellFormed(reason)
	response, err := unary(ctx, c, c.kernel.Cancel, request)
	return int(response.GetCancelledCount()), err
}

// DecideOptions explain a decision.
type DecideOptions struct {
	// Reason is read by the model after a denial.
	Reason string
	// Actor is the person who decided, where one credential serves several.
	Actor string
}

// Decide approves or denies a call that awaits approval. The options may be nil. The first decision
// stands: the same one again is fine, and another is [ErrFailedPrecondition].
func (c *Client) Decide(ctx context.Context, key Key, decision Decision, options *DecideOptions) (*RecordedCall, error) {
	if decision != Approve && decision != Deny {
		return nil, errors.New("toolkernel: a decision must be Approve or Deny")
	}
	number, _ := decisions.numberOf(decision)
	response, err := unary(ctx, c, c.kernel.Decide, &pb.DecideRequest{
		Call:     writeKey(key),
		Decision: number,
		Reason:   wellFormed(orZero(options).Reason),
		Actor:    wellFormed(orZero(options).Actor),
	})
	if err != nil {
		return nil, err
	}
	return new(readCall(response.Call)), nil
}

// StoredCall is all that is recorded of a call.
type StoredCall struct {
	Call    RecordedCall
	Context ExecutionContext
	// Result is nil until the call ends.
	Result *Result
	// SentBy is the name of the credential that first sent the call, and SentByIssuer a JWT's issuer.
	SentBy, SentByIssuer string
	// IdempotencyKey is the key that the tool was given to pass on to another service.
	IdempotencyKey string
}

// GetCall returns a call as it stands, or [ErrNotFound]. If this credential made the call, its result
// counts as received, so a repeat of the call runs.
func (c *Client) GetCall(ctx context.Context, key Key) (*StoredCall, error) {
	return c.getCall(ctx, &pb.GetCallRequest{Call: writeKey(key)})
}

// PeekCall is like [Client.GetCall], for a result that a person looks at and the model will not get.
func (c *Client) PeekCall(ctx context.Context, key Key) (*StoredCall, error) {
	return c.getCall(ctx, &pb.GetCallRequest{Call: writeKey(key), Peek: true})
}

func (c *Client) getCall(ctx context.Context, request *pb.GetCallRequest) (*StoredCall, error) {
	response, err := unary(ctx, c, c.kernel.GetCall, request)
	if err != nil {
		return nil, err
	}
	return &StoredCall{
		Call:           readCall(response.Call),
		Context:        readContext(response.Context),
		Result:         readResult(response.Result),
		SentBy:         response.SentBy,
		SentByIssuer:   response.SentByIssuer,
		IdempotencyKey: response.IdempotencyKey,
	}, nil
}

// CallFilter chooses calls. A call must match every field that is set.
type CallFilter struct {
	SessionID     string
	CallID        string
	Tool          string
	States        []State
	CreatedAfter  time.Time
	CreatedBefore time.Time
	Outcomes      []Outcome
	Effects       []Effect
	CallerID      string
	// Unresolved chooses the calls that were lost, timed out or raised, may have acted, and have no
	// resolution.
	Unresolved bool
	// Text chooses the calls that have all of these whole words, numbers or ids.
	Text string
	// StoppedRepeats chooses the repeats that ended without running.
	StoppedRepeats bool
	OldestFirst    bool
	// WithInputPreviews fills in each call's InputPreview.
	WithInputPreviews bool
	// PageSize is how many calls to fetch at a time. Zero means 100.
	PageSize int32
}

func (f CallFilter) request() (*pb.ListCallsRequest, error) {
	request := &pb.ListCallsRequest{
		SessionId:  f.SessionID,
		CallId:     f.CallID,
		ToolName:   f.Tool,
		CallerId:   f.CallerID,
		Unresolved: f.Unresolved,
		PageSize:   f.PageSize,

		Text:              f.Text,
		StoppedRepeats:    f.StoppedRepeats,
		OldestFirst:       f.OldestFirst,
		WithInputPreviews: f.WithInputPreviews,
	}
	if !f.CreatedAfter.IsZero() {
		request.CreatedAfter = timestamppb.New(f.CreatedAfter)
	}
	if !f.CreatedBefore.IsZero() {
		request.CreatedBefore = timestamppb.New(f.CreatedBefore)
	}
	var badState, badOutcome, badEffect error
	request.States, badState = states.numbersOf(f.States)
	request.Outcomes, badOutcome = outcomes.numbersOf(f.Outcomes)
	request.Effects, badEffect = effects.numbersOf(f.Effects)
	return request, errors.Join(badState, badOutcome, badEffect)
}

// ErrIncomplete follows the calls that a search has found, if others are still being indexed, as
// after an upgrade.
var ErrIncomplete = errors.New("some calls are still being indexed, and were not searched")

// CountCalls returns how many calls match. If isCapped, counting stopped early and there may be more.
func (c *Client) CountCalls(ctx context.Context, filter CallFilter) (count int64, isCapped bool, err error) {
	request, err := filter.request()
	if err != nil {
		return 0, false, err
	}
	request.WithCount, request.PageSize = true, 1
	page, err := unary(ctx, c, c.kernel.ListCalls, request)
	if err == nil && page.IsIncomplete {
		err = ErrIncomplete
	}
	return page.GetCount(), page.GetIsCountCapped(), err
}

// Calls yields calls without their inputs, by default the newest first. It fetches each page when
// the loop reaches it. An error is the last thing that it yields.
func (c *Client) Calls(ctx context.Context, filter CallFilter) iter.Seq2[RecordedCall, error] {
	return func(yield func(RecordedCall, error) bool) {
		request, err := filter.request()
		if err != nil {
			yield(RecordedCall{}, err)
			return
		}
		for isIncomplete := false; ; {
			page, err := unary(ctx, c, c.kernel.ListCalls, request)
			if err != nil {
				yield(RecordedCall{}, err)
				return
			}
			for _, call := range page.Calls {
				if !yield(readCall(call), nil) {
					return
				}
			}
			isIncomplete = isIncomplete || page.IsIncomplete
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				if isIncomplete {
					yield(RecordedCall{}, ErrIncomplete)
				}
				return
			}
		}
	}
}
