// Package toolkernel is the Go client of toolkernel, which runs AI agents' tool calls.
//
// Give the model [Client.Tools], send each call that it makes to [Client.Execute], and give it back
// the result's Content. A tool's failure is a [Result], for the model to read. An error means that
// the request was refused, or that its answer did not arrive.
//
// While the server is away or overloaded, the client sends each request again, which never runs a
// tool twice. When the context of Execute ends, by a cancel or by its deadline, the call is
// cancelled at the server.
package toolkernel

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"

	pb "toolkernel.invalid/toolkernel/v1"
)

// Config says where the server is, and who is calling. Its zero value suits a local sidecar.
type Config struct {
	// Target is "HOST:PORT", "unix:PATH", or a list of replicas such as
	// "ipv4:10.0.0.1:50051,10.0.0.2:50051". The default is $TOOLKERNEL_TARGET, or 127.0.0.1:50051.
	Target string

	// Token is a bearer token or a JWT. The default is $TOOLKERNEL_TOKEN.
	Token string

	// TokenFunc gives the current token, in place of Token. It is called for each try of each
	// request, also concurrently. Its error ends the request.
	TokenFunc func(context.Context) (string, error)

	// Scope is the scope to act in. Only a credential with all_scopes may set it.
	Scope string

	// TLS secures the connection. With nil, the connection is plain.
	TLS *tls.Config

	// ReconnectTimeout is how long a request is sent again while the server is away or overloaded.
	// Zero means 30 s, and a negative value means that each request has one try.
	ReconnectTimeout time.Duration

	// DialOptions are applied after the client's own, for example to add tracing. They may read each
	// call's context, so with any of them, calls do not share RPCs.
	DialOptions []grpc.DialOption
}

// Client talks to a server. It is safe for concurrent use.
type Client struct {
	conns            *connections
	kernel           pb.KernelServiceClient
	sharer           *sharer
	reconnectTimeout time.Duration

	// The lifetime ends when the client is closed.
	lifetime context.Context
	end      context.CancelFunc
}

// New returns a client. It connects at its first request, so the server need not be up yet.
func New(config Config) (*Client, error) {
	config.Target = cmp.Or(config.Target, os.Getenv("TOOLKERNEL_TARGET"), "127.0.0.1:50051")
	endpoint, err := newEndpoint(config)
	if err != nil {
		return nil, err
	}
	conns, err := newConnections(endpoint)
	if err != nil {
		return nil, err
	}
	client := &Client{
		conns:            conns,
		kernel:           pb.NewKernelServiceClient(conns),
		reconnectTimeout: cmp.Or(config.ReconnectTimeout, 30*time.Second),
	}
	client.sharer = &sharer{client: client, isOff: len(config.DialOptions) > 0, gathering: map[string]*group{}}
	client.lifetime, client.end = context.WithCancel(context.Background())
	return client, nil
}

// Close closes the connections, and ends the requests that are under way with [ErrClosed]. Their
// calls go on at the server.
func (c *Client) Close() error {
	c.end()
	return c.conns.close()
}

// Conn returns the client's connection, for use with the stubs in the package v1 where the client
// has no method, as for plans. It adds the token, and does not send a request again.
func (c *Client) Conn() grpc.ClientConnInterface {
	return c.conns
}

// begin returns the context for one operation. It ends with ctx or with the client, and its cause
// is the error to report.
//
// It has no deadline, because gRPC would pass that on. The server's DEADLINE_EXCEEDED could then
// arrive just before ctx ends, and be taken for an outage.
func (c *Client) begin(ctx context.Context) (context.Context, context.CancelFunc) {
	operation, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	interrupted := func() { cancel(contextError(ctx)) }
	closed := func() { cancel(ErrClosed) }
	// AfterFunc uses a goroutine, which a request could overtake.
	if ctx.Err() != nil {
		interrupted()
	} else if c.lifetime.Err() != nil {
		closed()
	}
	forgetContext, forgetClient := context.AfterFunc(ctx, interrupted), context.AfterFunc(c.lifetime, closed)
	return operation, func() {
		forgetContext()
		forgetClient()
		cancel(nil)
	}
}

// contextError matches both the error of a context that has ended and its cause.
func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != ctx.Err() {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return ctx.Err()
}
