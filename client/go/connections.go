package toolkernel

// gRPC stays with one connection for as long as it is open, and a replica that drains or cannot
// commit keeps its connections open. So when a server itself answers UNAVAILABLE, the client opens
// spare connections, each to a random one of the target's addresses, and asks for their health.
// New requests move to the first that is serving. The old connection closes when its last request
// has ended. If none is serving, the client stays, since its server still answers reads, replays
// and cancels.

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

const (
	searchTimeout = time.Second
	// A burst this long misses the healthy one of two replicas once in 65,536 times. The slow refill
	// keeps a server that is alone, and refuses for a long time, from being flooded with connections.
	sparesInABurst  = 16
	sparesPerSecond = 1
)

// connections sends each request once, on the current connection.
type connections struct {
	endpoint *endpoint

	mu      sync.Mutex
	current *grpc.ClientConn
	users   map[*grpc.ClientConn]int // It holds every open connection, and is nil once closed.

	searching  sync.Mutex // It guards the fields below.
	allowance  float64
	refilledAt time.Time
}

func newConnections(endpoint *endpoint) (*connections, error) {
	conn, err := endpoint.open()
	if err != nil {
		return nil, err
	}
	return &connections{endpoint: endpoint, current: conn, users: map[*grpc.ClientConn]int{conn: 0}}, nil
}

func (c *connections) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	ctx, conn, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer c.release(conn)
	err = conn.Invoke(ctx, method, request, response, options...)
	c.leaveIfRefusing(ctx, conn, err)
	return err
}

func (c *connections) NewStream(ctx context.Context, kind *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, conn, err := c.acquire(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := conn.NewStream(ctx, kind, method, options...)
	if err != nil {
		c.release(conn)
		return nil, err
	}
	// A stream ends either with its context or with an error from RecvMsg, which may be io.EOF.
	forget := context.AfterFunc(ctx, func() { c.release(conn) })
	return &observedStream{stream, func(err error) {
		if forget() {
			c.leaveIfRefusing(ctx, conn, err)
			c.release(conn)
		}
	}}, nil
}

type observedStream struct {
	grpc.ClientStream
	ended func(error)
}

func (s *observedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err != nil {
		s.ended(err)
	}
	return err
}

// acquire returns the context for a request, and a connection that the caller must release.
func (c *connections) acquire(ctx context.Context) (context.Context, *grpc.ClientConn, error) {
	ctx, err := c.endpoint.authorize(ctx)
	if err != nil {
		return nil, nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == nil {
		return nil, nil, ErrClosed
	}
	c.users[c.current]++
	return ctx, c.current, nil
}

func (c *connections) release(conn *grpc.ClientConn) {
	c.mu.Lock()
	unused := c.users[conn] == 1 && conn != c.current
	if unused {
		delete(c.users, conn)
	} else if c.users != nil {
		c.users[conn]--
	}
	c.mu.Unlock()
	if unused {
		conn.Close()
	}
}

// leaveIfRefusing looks for another replica, if err says that this one takes no new work. The
// caller still holds the connection, so its release or a later one closes it.
func (c *connections) leaveIfRefusing(ctx context.Context, conn *grpc.ClientConn, err error) {
	// The server's own statuses have details, and gRPC's have none.
	refusing := status.Code(err) == codes.Unavailable && len(status.Convert(err).Details()) > 0
	if !refusing || !c.searching.TryLock() {
		return
	}
	defer c.searching.Unlock()
	c.allowance = min(c.allowance+time.Since(c.refilledAt).Seconds()*sparesPerSecond, sparesInABurst)
	c.refilledAt = time.Now()

	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	for ; c.allowance >= 1 && ctx.Err() == nil && c.isCurrent(conn); c.allowance-- {
		spare, err := c.endpoint.open(grpc.WithDefaultServiceConfig(shuffling))
		if err != nil {
			return
		}
		answer, _ := health.NewHealthClient(spare).Check(ctx, &health.HealthCheckRequest{})
		if answer.GetStatus() != health.HealthCheckResponse_SERVING || !c.moveTo(spare) {
			spare.Close()
		}
	}
}

func (c *connections) isCurrent(conn *grpc.ClientConn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current == conn
}

// moveTo reports false if the client has been closed.
func (c *connections) moveTo(spare *grpc.ClientConn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == nil {
		return false
	}
	c.current, c.users[spare] = spare, 0
	return true
}

func (c *connections) close() (err error) {
	c.mu.Lock()
	open := c.users
	c.current, c.users = nil, nil
	c.mu.Unlock()
	for conn := range open {
		err = errors.Join(err, conn.Close())
	}
	return err
}
