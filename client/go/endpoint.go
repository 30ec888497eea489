package toolkernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
)

const (
	connectTimeout = 3 * time.Second
	shuffling      = `{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}`
)

// An endpoint is a server's address, and the credentials to present to it.
type endpoint struct {
	target  string
	options []grpc.DialOption
	token   func(context.Context) (string, error)
	scope   string

	// These are set if the target lists its addresses, which gRPC for Go cannot resolve itself.
	scheme    string
	addresses []resolver.Address
}

func newEndpoint(config Config) (*endpoint, error) {
	if config.Token != "" && config.TokenFunc != nil {
		return nil, errors.New("toolkernel: set either Token or TokenFunc, not both")
	}
	e := &endpoint{target: config.Target, options: dialOptions(config), token: config.TokenFunc, scope: config.Scope}
	if e.token == nil {
		fixed := cmp.Or(config.Token, os.Getenv("TOOLKERNEL_TOKEN"))
		e.token = func(context.Context) (string, error) { return fixed, nil }
	}
	if scheme, list, _ := strings.Cut(e.target, ":"); scheme == "ipv4" || scheme == "ipv6" {
		e.scheme = scheme
		for address := range strings.SplitSeq(list, ",") {
			if _, err := netip.ParseAddrPort(address); err != nil {
				return nil, fmt.Errorf("toolkernel: %q in the target is not IP:PORT: %w", address, err)
			}
			e.addresses = append(e.addresses, resolver.Address{Addr: address, ServerName: address})
		}
	}
	return e, nil
}

func dialOptions(config Config) []grpc.DialOption {
	security := insecure.NewCredentials()
	if config.TLS != nil {
		security = credentials.NewTLS(config.TLS)
	}
	// A restarted sidecar is back in about a second; gRPC's default backoff grows to two minutes.
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, time.Second
	return append([]grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}),
		// Requests have no deadline, so pings are what notices a server that vanished.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithNoProxy(),
		// Otherwise gRPC asks DNS for a TXT record before it connects to a name.
		grpc.WithDisableServiceConfig(),
	}, config.DialOptions...)
}

func (e *endpoint) open(more ...grpc.DialOption) (*grpc.ClientConn, error) {
	options := slices.Concat(more, e.options)
	if e.scheme != "" {
		list := manual.NewBuilderWithScheme(e.scheme)
		list.InitialState(resolver.State{Addresses: e.addresses})
		options = append(options, grpc.WithResolvers(list))
	}
	conn, err := grpc.NewClient(e.target, options...)
	if err != nil {
		return nil, fmt.Errorf("toolkernel: cannot make a connection to %q: %w", e.target, err)
	}
	return conn, nil
}

type authorizedKey struct{}

// withoutAuthorizing marks a context that already has its scope and its token.
func withoutAuthorizing(ctx context.Context) context.Context {
	return context.WithValue(ctx, authorizedKey{}, true)
}

// authorize adds the scope and the current token to a request's context.
func (e *endpoint) authorize(ctx context.Context) (context.Context, error) {
	if ctx.Value(authorizedKey{}) != nil {
		return ctx, nil
	}
	token, err := e.token(ctx)
	if err != nil {
		return nil, fmt.Errorf("toolkernel: TokenFunc failed: %w", err)
	}
	token = strings.TrimSpace(token)
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("toolkernel: a token must be one line of ASCII")
	}
	if e.scope != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "toolkernel-scope", url.PathEscape(e.scope))
	}
	if token == "" {
		return ctx, nil
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), nil
}
