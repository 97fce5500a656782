package muxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"muxd.example/go/muxdv1"
)

// Client talks to one muxd at a time, out of a set of replicas. It is safe for concurrent use.
type Client struct {
	replicas []*replica
	current  atomic.Pointer[replica]
	token    tokenFile
	timeout  time.Duration

	life context.Context
	end  context.CancelCauseFunc
	// mu keeps a goroutine from being added while Close waits for them.
	mu         sync.Mutex
	goroutines sync.WaitGroup
}

// NewClient checks the configuration. It does not connect: muxd need not be running yet.
func NewClient(config Config) (*Client, error) {
	c := &Client{
		token:   tokenFile{path: config.TokenFile},
		timeout: cmp.Or(config.Timeout, 30*time.Second),
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	if err := c.addReplicas(config); err != nil {
		c.Close()
		return nil, fmt.Errorf("muxd: %w", err)
	}
	return c, nil
}

func (c *Client) addReplicas(config Config) error {
	if len(config.Servers) == 0 {
		return errors.New("no server is configured")
	}
	transport, err := config.transport()
	if err != nil {
		return err
	}
	for _, server := range config.Servers {
		addr, err := parseAddress(server)
		if err != nil {
			return err
		}
		if config.TokenFile != "" && !config.usesTLS() && !addr.local {
			return fmt.Errorf("the token would travel to %s in the clear: configure TLS", server)
		}
		r, err := newReplica(addr, transport)
		if err != nil {
			return err
		}
		c.replicas = append(c.replicas, r)
	}
	for i, r := range c.replicas {
		r.next = c.replicas[(i+1)%len(c.replicas)]
	}
	c.current.Store(c.replicas[0])
	return nil
}

// Close ends the client's calls, watches and mirrors, and waits for the mirrors' handlers.
func (c *Client) Close() {
	c.mu.Lock()
	c.end(ErrClosed)
	c.mu.Unlock()
	c.goroutines.Wait()
	for _, r := range c.replicas {
		_ = r.conn.Close() // It fails only when closed already.
	}
}

// bind returns a context that also ends when the client closes.
func (c *Client) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if c.life.Err() != nil {
		cancel(ErrClosed)
	}
	stop := context.AfterFunc(c.life, func() { cancel(ErrClosed) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

// spawn runs f, which must return once the client has closed.
func (c *Client) spawn(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		go f()
		return
	}
	start(&c.goroutines, f)
}

// start is WaitGroup.Go, which Go 1.24 lacks.
func start(group *sync.WaitGroup, f func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		f()
	}()
}

// failed moves on from a replica. Of several calls that fail together, only the first does.
func (c *Client) failed(r *replica) { c.current.CompareAndSwap(r, r.next) }

// explain translates the failure of a call that was made with ctx.
func (c *Client) explain(ctx context.Context, err error) error {
	if c.life.Err() != nil { // The connection may have noticed before ctx did.
		return ended(c.life)
	}
	return fromRPC(ctx, err)
}

// method is a unary method of the service, such as muxdv1.MuxdServiceClient.List.
type method[In, Out any] func(muxdv1.MuxdServiceClient, context.Context, In, ...grpc.CallOption) (Out, error)

// call offers a request to each replica at most once.
func call[In, Out any](ctx context.Context, c *Client, m method[In, Out], in In) (out Out, err error) {
	r := c.current.Load()
	for range c.replicas {
		if out, err = callReplica(ctx, c, r, m, in); !IsRetryable(err) || ctx.Err() != nil {
			break
		}
		c.failed(r)
		r = r.next
	}
	return out, err
}

func callReplica[In, Out any](ctx context.Context, c *Client, r *replica, m method[In, Out], in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if ctx, _, err = c.token.attach(ctx); err != nil {
		return out, err
	}
	if out, err = m(r, ctx, in); err != nil {
		return out, c.explain(ctx, err)
	}
	return out, nil
}
