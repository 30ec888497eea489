package toolkernel

// This file has the operations for whoever runs the kernel. They need the role "operate".

import (
	"context"
	"encoding/json"
	"time"

	pb "toolkernel.invalid/toolkernel/v1"
)

// Resolution is a person's finding on a call that ended with [EffectPossible].
type Resolution struct {
	// Effect is [EffectApplied] or [EffectNone].
	Effect Effect
	// Output is what the tool would have returned, or nil.
	Output     json.RawMessage
	Reason     string
	ResolvedBy string
	ResolvedAt time.Time
}

// ResolveOptions explain a resolution.
type ResolveOptions struct {
	// Output is what the tool would have returned, for a plan to go on from.
	Output json.RawMessage
	// Reason is how the effect is known.
	Reason string
	// Actor is the person who acts, where one credential serves several.
	Actor string
}

// Resolve records that an ended call whose effect is possible did ([EffectApplied]) or did not
// ([EffectNone]) act. The options may be nil. The first resolution stands: the same one again is
// fine, and another is [ErrFailedPrecondition].
func (c *Client) Resolve(ctx context.Context, key Key, effect Effect, options *ResolveOptions) (*RecordedCall, error) {
	number, err := effects.numberOf(effect)
	if err != nil {
		return nil, err
	}
	given := orZero(options)
	response, err := unary(ctx, c, c.kernel.Resolve, &pb.ResolveRequest{
		Call:       writeKey(key),
		Effect:     number,
		OutputJson: string(given.Output),
		Reason:     wellFormed(given.Reason),
		Actor:      wellFormed(given.Actor),
	})
	if err != nil {
		return nil, err
	}
	return new(readCall(response.Call)), nil
}

// ToolSwitch is the last time that somebody switched a tool off or on.
type ToolSwitch struct {
	Disabled   bool
	AllScopes  bool
	Reason     string
	SwitchedBy string
	SwitchedAt time.Time
}

// SwitchOptions say for whom a tool is switched, and by whom.
type SwitchOptions struct {
	// AllScopes switches it for every scope, which needs a credential with all_scopes.
	AllScopes bool
	// Actor is as in [ResolveOptions].
	Actor string
}

// DisableTool denies a tool's new and waiting calls, and the model reads the reason. The options
// may be nil.
func (c *Client) DisableTool(ctx context.Context, tool, reason string, options *SwitchOptions) (*ToolSwitch, error) {
	response, err := unary(ctx, c, c.kernel.DisableTool, &pb.DisableToolRequest{
		ToolName:  tool,
		Reason:    wellFormed(reason),
		Actor:     wellFormed(orZero(options).Actor),
		AllScopes: orZero(options).AllScopes,
	})
	return readSwitch(response.GetSwitch()), err
}

// EnableTool undoes [Client.DisableTool]. The switch is nil if the tool has never been disabled in
// this way.
func (c *Client) EnableTool(ctx context.Context, tool string, options *SwitchOptions) (*ToolSwitch, error) {
	response, err := unary(ctx, c, c.kernel.EnableTool, &pb.EnableToolRequest{
		ToolName:  tool,
		Actor:     wellFormed(orZero(options).Actor),
		AllScopes: orZero(options).AllScopes,
	})
	return readSwitch(response.GetSwitch()), err
}

func readSwitch(s *pb.ToolSwitch) *ToolSwitch {
	if s == nil {
		return nil
	}
	return &ToolSwitch{s.Disabled, s.AllScopes, s.Reason, s.SwitchedBy, readTime(s.SwitchedAt)}
}

// ToolStatus is a tool, as an operator needs to know it.
type ToolStatus struct {
	Tool Tool
	// Settings is an object with the keys of the config's [tools] tables.
	Settings json.RawMessage
	Disabled bool
	// Switches has the one for every scope and then the one for this scope, where there are any.
	Switches     []*ToolSwitch
	ExecutorKind string
	// ExecutorFault is empty if the executor is healthy.
	ExecutorFault string
}

// GetTool returns a tool's settings and health, or [ErrNotFound].
func (c *Client) GetTool(ctx context.Context, tool string) (*ToolStatus, error) {
	response, err := unary(ctx, c, c.kernel.GetTool, &pb.GetToolRequest{ToolName: tool})
	if err != nil {
		return nil, err
	}
	return &ToolStatus{
		Tool:          readTool(response.Spec),
		Settings:      readJSON(response.SettingsJson),
		Disabled:      response.Disabled,
		Switches:      mapped(response.Switches, readSwitch),
		ExecutorKind:  response.ExecutorKind,
		ExecutorFault: response.ExecutorFault,
	}, nil
}

// Erasure is the mark that [Client.DeleteSession] leaves on a call or a run.
type Erasure struct {
	ErasedBy string
	ErasedAt time.Time
}

// DeletedSession counts what a session had.
type DeletedSession struct {
	Calls, Runs, Views int64
	// NeedsVacuum means that pieces of the data may stay in the database's files until it is vacuumed.
	NeedsVacuum bool
}

// DeleteSession erases a session's inputs, outputs, artifacts, model views and runs, for good. The
// actor may be empty. While a call or a run is unfinished, the error is [ErrFailedPrecondition].
func (c *Client) DeleteSession(ctx context.Context, sessionID, actor string) (*DeletedSession, error) {
	request := &pb.DeleteSessionRequest{SessionId: sessionID, Actor: wellFormed(actor)}
	response, err := unary(ctx, c, c.kernel.DeleteSession, request)
	if err != nil {
		return nil, err
	}
	return &DeletedSession{response.CallCount, response.RunCount, response.ViewCount, response.NeedsVacuum}, nil
}

// Scopes returns the scopes that a credential with all_scopes can give as [Config.Scope].
func (c *Client) Scopes(ctx context.Context) ([]string, error) {
	var scopes []string
	request := &pb.ListScopesRequest{}
	for {
		page, err := unary(ctx, c, c.kernel.ListScopes, request)
		if err != nil {
			return nil, err
		}
		scopes = append(scopes, page.Scopes...)
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return scopes, nil
		}
	}
}

// ReloadReport tells what a reload did.
type ReloadReport struct {
	// Replica is the host and the process id of the one server that reloaded.
	Replica                  string
	AddedTools, RemovedTools []string
	// NeedsRestart has the keys that have changed, and keep their old values until a restart.
	NeedsRestart []string
	Warnings     []string
}

// Reload has one replica take up its config and its tools' code anew. The actor may be empty. With a
// config that cannot be used, the error is [ErrFailedPrecondition], and nothing has changed.
func (c *Client) Reload(ctx context.Context, actor string) (*ReloadReport, error) {
	r, err := unary(ctx, c, c.kernel.Reload, &pb.ReloadRequest{Actor: wellFormed(actor)})
	if err != nil {
		return nil, err
	}
	return &ReloadReport{r.Replica, r.AddedTools, r.RemovedTools, r.NeedsRestart, r.Warnings}, nil
}
