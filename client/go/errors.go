package toolkernel

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	// ErrUnavailable means that the server could not be reached, or could not take the request,
	// for all of [Config.ReconnectTimeout].
	ErrUnavailable = errors.New("toolkernel: the server is unavailable")

	// ErrClosed means that the client was closed before the request was answered.
	ErrClosed = errors.New("toolkernel: the client is closed")

	// ErrPruned means that an output is gone, because its call is past its retention.
	ErrPruned = errors.New("toolkernel: the call is past its retention, so its output is gone")
)

// Refusal is why the server refused a request. Test for one with [errors.Is].
type Refusal string

// The refusals have the names of gRPC's status codes.
const (
	ErrInvalidArgument    Refusal = "INVALID_ARGUMENT"
	ErrAlreadyExists      Refusal = "ALREADY_EXISTS"
	ErrNotFound           Refusal = "NOT_FOUND"
	ErrOutOfRange         Refusal = "OUT_OF_RANGE"
	ErrFailedPrecondition Refusal = "FAILED_PRECONDITION"
	ErrUnauthenticated    Refusal = "UNAUTHENTICATED"
	ErrPermissionDenied   Refusal = "PERMISSION_DENIED"
	ErrResourceExhausted  Refusal = "RESOURCE_EXHAUSTED"
)

func (r Refusal) Error() string { return string(r) }

var refusals = map[codes.Code]Refusal{
	codes.InvalidArgument:    ErrInvalidArgument,
	codes.AlreadyExists:      ErrAlreadyExists,
	codes.NotFound:           ErrNotFound,
	codes.OutOfRange:         ErrOutOfRange,
	codes.FailedPrecondition: ErrFailedPrecondition,
	codes.Unauthenticated:    ErrUnauthenticated,
	codes.PermissionDenied:   ErrPermissionDenied,
	codes.ResourceExhausted:  ErrResourceExhausted,
}

// RefusedError means that the server refused a request.
type RefusedError struct {
	Code    Refusal
	Message string
	// RetryDelay is positive if the same request may work later.
	RetryDelay time.Duration
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("toolkernel: the server refused the request with %s: %s", e.Code, e.Message)
}

func (e *RefusedError) Unwrap() error { return e.Code }

// CallError wraps every error of [Client.Execute] and [Client.ExecuteBatch], because an earlier try
// may have recorded the calls.
type CallError struct {
	// Calls have the ids that they were sent with. Sending them again is safe.
	Calls []Call
	// Cancelled reports that the context ended, and the server has recorded the calls' cancel.
	Cancelled bool
	Err       error
}

func (e *CallError) Error() string {
	if len(e.Calls) == 1 {
		return fmt.Sprintf("%v (call %s)", e.Err, e.Calls[0].ID)
	}
	return fmt.Sprintf("%v (a batch of %d calls)", e.Err, len(e.Calls))
}

func (e *CallError) Unwrap() error { return e.Err }

// translate turns an error from gRPC into one of ours.
func translate(err error, target string) error {
	// This does not unwrap, because a status inside the error of a TokenFunc is another server's.
	fromGRPC, ok := err.(interface{ GRPCStatus() *status.Status })
	if !ok {
		return err
	}
	answer := fromGRPC.GRPCStatus()
	switch answer.Code() {
	// A connection that breaks or closes in mid-stream can surface as CANCELLED.
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return fmt.Errorf("%w at %s: %s", ErrUnavailable, target, answer.Message())
	}
	code, ok := refusals[answer.Code()]
	if !ok {
		return fmt.Errorf("toolkernel: the request to %s failed: %w", target, err)
	}
	refused := &RefusedError{Code: code, Message: answer.Message()}
	for _, detail := range answer.Details() {
		if retry, ok := detail.(*errdetails.RetryInfo); ok {
			refused.RetryDelay = retry.GetRetryDelay().AsDuration()
		}
	}
	return refused
}
