package toolkernel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
)

const (
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = time.Second
	// A try that held this long was connected, so its failure begins a new outage.
	steadyAfter = connectTimeout + 2*time.Second
)

// A resender paces one request's tries, through outages that each last up to ReconnectTimeout.
type resender struct {
	client      *Client
	outageBegan time.Time // It is zero outside an outage.
	sentAt      time.Time
	backoff     time.Duration
}

func (r *resender) gotThrough() {
	r.outageBegan = time.Time{}
}

// waitAfter returns nil when the next try is due, or else the error with which to give up. The
// context must come from [Client.begin].
func (r *resender) waitAfter(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if r.client.lifetime.Err() != nil { // Close can break the connection before it has ended ctx.
		return ErrClosed
	}
	err = translate(err, r.client.conns.endpoint.target)
	var asked time.Duration
	if refused, ok := err.(*RefusedError); ok {
		asked = refused.RetryDelay
	}
	if asked <= 0 && !errors.Is(err, ErrUnavailable) {
		return err
	}

	now := time.Now()
	if r.outageBegan.IsZero() || now.Sub(r.sentAt) > steadyAfter {
		r.outageBegan, r.backoff = now, firstBackoff
	}
	left := r.client.reconnectTimeout - now.Sub(r.outageBegan)
	if left <= 0 {
		return err
	}
	delay := min(left, cmp.Or(asked, r.backoff-rand.N(r.backoff/2)))
	r.sentAt, r.backoff = now.Add(delay), min(2*r.backoff, maxBackoff)
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// unary sends a request until it is answered.
func unary[Request, Response any](
	ctx context.Context,
	client *Client,
	method func(context.Context, *Request, ...grpc.CallOption) (*Response, error),
	request *Request,
) (*Response, error) {
	ctx, stop := client.begin(ctx)
	defer stop()
	resend := resender{client: client}
	for {
		response, err := method(ctx, request)
		if err == nil {
			return response, nil
		}
		if err := resend.waitAfter(ctx, err); err != nil {
			return nil, err
		}
	}
}

// A resumingStream opens at its first read, and sends its request again after an outage. Its reader
// must change the request after each response, so that the stream goes on from there.
type resumingStream[Request, Response any] struct {
	ctx     context.Context
	close   context.CancelFunc
	resend  resender
	method  func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error)
	request *Request
	open    grpc.ServerStreamingClient[Response]
}

func resuming[Request, Response any](
	ctx context.Context,
	client *Client,
	method func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request *Request,
) *resumingStream[Request, Response] {
	stream := &resumingStream[Request, Response]{resend: resender{client: client}, method: method, request: request}
	stream.ctx, stream.close = client.begin(ctx)
	return stream
}

// next returns io.EOF after the last response.
func (s *resumingStream[Request, Response]) next() (*Response, error) {
	for {
		response, err := s.try()
		if err == nil || err == io.EOF {
			s.resend.gotThrough()
			return response, err
		}
		s.open = nil
		if err := s.resend.waitAfter(s.ctx, err); err != nil {
			return nil, err
		}
	}
}

func (s *resumingStream[Request, Response]) try() (_ *Response, err error) {
	if s.open == nil {
		if s.open, err = s.method(s.ctx, s.request); err != nil {
			return nil, err
		}
	}
	return s.open.Recv()
}
