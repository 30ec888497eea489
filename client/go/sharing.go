package toolkernel

// Calls that are ready at the same moment share one RPC, ExecuteEach.
//
// The first call of a group yields once, so that the goroutines which are ready can join it. No
// timer is involved, and a client that has no other call under way does not even yield.
//
// Sharing must change no answer. So only calls with the same metadata share, and each carries its
// own trace. Whenever the shared RPC is refused whole, as by a proxy, each of its calls is
// sent alone and gets the answer that it would have had. So is a call that the server says it cannot
// take, because the client looks for another replica when an RPC fails that way.

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "toolkernel.invalid/toolkernel/v1"
)

const (
	// Groups stay small, so that a proxy can still spread a burst over replicas.
	maxCallsInAGroup = 32
	maxSharedRequest = 16 << 10
)

var errSendAlone = errors.New("toolkernel: the call must have an RPC of its own")

type sharer struct {
	client    *Client
	isOff     bool
	executing atomic.Int64

	mu        sync.Mutex // It also guards the groups and their members.
	gathering map[string]*group
}

type group struct {
	key     string
	members []*member
	waiting int
	// A caller has left without its answer, so the RPC may not end by itself.
	isAbandoned bool
	ctx         context.Context
	end         context.CancelFunc
}

type member struct {
	request       *pb.EachRequest
	answers       chan answer // It holds the first answer, which is the only one that counts.
	sent, hasLeft bool
}

type answer struct {
	response *pb.ExecuteResponse
	err      error
}

// execute makes one try of a request. It also reports whether the server may have got it.
func (s *sharer) execute(ctx context.Context, request *pb.ExecuteRequest) (_ *pb.ExecuteResponse, sent bool, _ error) {
	ctx, err := s.client.conns.endpoint.authorize(ctx)
	if err != nil {
		return nil, false, err
	}
	hasCompany := s.executing.Add(1) > 1
	defer s.executing.Add(-1)
	if hasCompany && !s.isOff && proto.Size(request) <= maxSharedRequest {
		var shared answer
		if shared, sent = s.share(ctx, request); shared.err != errSendAlone {
			return shared.response, sent, shared.err
		}
	}
	var server peer.Peer
	response, err := s.client.kernel.Execute(withoutAuthorizing(ctx), request, grpc.Peer(&server))
	return response, sent || server.Addr != nil, err
}

func (s *sharer) share(ctx context.Context, request *pb.ExecuteRequest) (_ answer, sent bool) {
	headers, _ := metadata.FromOutgoingContext(ctx) // This is a copy.
	take := func(name string) string {
		defer delete(headers, name)
		return strings.Join(headers[name], ",")
	}
	each := &pb.EachRequest{Request: request, Traceparent: take("traceparent"), Tracestate: take("tracestate")}
	m := &member{request: each, answers: make(chan answer, 1)}
	g, isFirst := s.join(headers, m)
	if isFirst {
		runtime.Gosched()
		s.start(g)
	}
	var outcome answer
	hasGivenUp := false
	select {
	case outcome = <-m.answers:
	case <-ctx.Done():
		outcome.err, hasGivenUp = status.FromContextError(ctx.Err()).Err(), true
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	m.hasLeft = true
	g.isAbandoned = g.isAbandoned || hasGivenUp
	if g.waiting--; g.waiting == 0 && g.isAbandoned {
		g.end()
	}
	return outcome, m.sent
}

func (s *sharer) join(headers metadata.MD, m *member) (_ *group, isFirst bool) {
	key := fmt.Sprintf("%q", map[string][]string(headers))
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.gathering[key]
	if g == nil || len(g.members) == maxCallsInAGroup {
		g = &group{key: key}
		g.ctx, g.end = context.WithCancel(withoutAuthorizing(metadata.NewOutgoingContext(context.Background(), headers)))
		s.gathering[key] = g
	}
	g.members = append(g.members, m)
	g.waiting++
	return g, len(g.members) == 1
}

func (s *sharer) start(g *group) {
	s.mu.Lock()
	if s.gathering[g.key] == g {
		delete(s.gathering, g.key)
	}
	s.mu.Unlock()
	if len(g.members) == 1 {
		g.members[0].give(answer{err: errSendAlone})
		g.end()
		return
	}
	go func() {
		defer g.end()
		err := s.send(g)
		if !errors.Is(translate(err, ""), ErrUnavailable) {
			err = errSendAlone
		}
		for _, m := range g.members {
			m.give(answer{err: err})
		}
	}()
}

// send gives out the answers, and returns the error that ends the stream, which may be io.EOF.
func (s *sharer) send(g *group) error {
	kind := &grpc.StreamDesc{ServerStreams: true}
	stream, err := s.client.conns.NewStream(g.ctx, kind, pb.KernelService_ExecuteEach_FullMethodName)
	if err != nil {
		return err
	}
	// A caller who left while the stream connected has been told that its call was never sent.
	var members []*member
	var request pb.ExecuteEachRequest
	s.mu.Lock()
	for _, m := range g.members {
		if m.sent = !m.hasLeft; m.sent {
			members, request.Requests = append(members, m), append(request.Requests, m.request)
		}
	}
	s.mu.Unlock()
	if err := stream.SendMsg(&request); err != nil {
		return err
	}
	for {
		var response pb.ExecuteEachResponse
		if err := stream.RecvMsg(&response); err != nil {
			return err
		}
		for _, each := range response.Answers {
			members[each.Index].give(readAnswer(each))
		}
	}
}

func (m *member) give(first answer) {
	select {
	case m.answers <- first:
	default:
	}
}

// readAnswer gives a refusal the status that Execute would have ended with.
func readAnswer(each *pb.EachAnswer) answer {
	if response := each.GetResponse(); response != nil {
		return answer{response: response}
	}
	failure := each.GetError()
	code := codes.Code(failure.GetCode())
	refusal, err := status.New(code, failure.GetMessage()).WithDetails(&errdetails.RetryInfo{RetryDelay: failure.GetRetryDelay()})
	if err != nil || refusals[code] == "" {
		return answer{err: errSendAlone}
	}
	return answer{err: refusal.Err()}
}
