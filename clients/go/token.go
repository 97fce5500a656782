package muxd

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// tokenFile is a bearer token that someone else renews. With no path, there is no token.
type tokenFile struct {
	path string

	mu   sync.Mutex
	last string
}

// read goes to the file each time, which costs far less than the call that it is for.
func (f *tokenFile) read() (string, error) {
	if f.path == "" {
		return "", nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	content, err := os.ReadFile(f.path)
	token := strings.TrimSpace(string(content))
	unprintable := func(r rune) bool { return r <= ' ' || r > '~' }
	if err == nil && (token == "" || strings.ContainsFunc(token, unprintable)) {
		err = fmt.Errorf("%s does not hold a token", f.path)
	}
	if err == nil {
		f.last = token
	} else if f.last == "" { // Otherwise it may be in the middle of being replaced.
		return "", &Error{Code: codes.Unauthenticated, Message: err.Error(), cause: err}
	}
	return f.last, nil
}

// attach returns a context whose calls carry the current token, and that token.
func (f *tokenFile) attach(ctx context.Context) (context.Context, string, error) {
	token, err := f.read()
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	return ctx, token, err
}

// outdated reports whether err refuses a token that has since been replaced.
func (f *tokenFile) outdated(sent string, err error) bool {
	if status.Code(err) != codes.Unauthenticated {
		return false
	}
	current, _ := f.read()
	return current != sent
}
