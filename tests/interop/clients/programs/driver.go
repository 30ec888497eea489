// This is the Go client's driver. harness.py describes the protocol.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/big"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"toolkernel.invalid/toolkernel"
)

type object = map[string]any

type call struct {
	ID        string
	SessionID string `json:"session_id"`
	Turn      int32
	ToolName  string `json:"tool_name"`
	InputJSON string `json:"input_json"`
	Confirmed *call  `json:"confirmed_repeat_of"`
}

func (c call) read() toolkernel.Call {
	read := toolkernel.Call{ID: c.ID, SessionID: c.SessionID, Turn: c.Turn, Tool: c.ToolName, Input: []byte(c.InputJSON)}
	if c.Confirmed != nil {
		read.ConfirmedRepeatOf = new(c.Confirmed.read().Key())
	}
	return read
}

func showKey(key *toolkernel.Key) object {
	if key == nil {
		return nil
	}
	return object{"id": key.ID, "session_id": key.SessionID, "turn": key.Turn}
}

type request struct {
	ID, Request      int
	Op, Wait         string
	Traceparent      string
	Target, Token    string
	TokenFile        string  `json:"token_file"`
	ReconnectTimeout float64 `json:"reconnect_timeout"`
	TLS              map[string]string
	Call             call
	Calls            []call
	Secrets          map[string]string
	Events           bool
	MaxConcurrency   int32 `json:"max_concurrency"`
	FailFast         bool  `json:"fail_fast"`
	A, B             string
	Decision         toolkernel.Decision
	SessionID        string `json:"session_id"`
	AfterSequence    int64  `json:"after_sequence"`
	StopAtEnd        bool   `json:"stop_at_end"`
	PageSize         int32  `json:"page_size"`
	ArtifactID       string `json:"artifact_id"`

	Scope, Reason, Actor string
	Text                 string
	Unresolved, Peek     bool
	ReadOnly             bool `json:"read_only"`
	Outcomes             []toolkernel.Outcome
	Effects              []toolkernel.Effect
	States               []toolkernel.RunState
	Effect               toolkernel.Effect
	CallerID             string `json:"caller_id"`
	OutputJSON           string `json:"output_json"`
	ToolName             string `json:"tool_name"`
	AllScopes            bool   `json:"all_scopes"`
}

var output sync.Mutex

func (r request) write(field string, value any) {
	output.Lock()
	defer output.Unlock()
	must(0, json.NewEncoder(os.Stdout).Encode(object{"id": r.ID, field: value}))
}

func (r request) writeEvent(event toolkernel.Event) {
	item := object{"sequence": event.Sequence, "kind": event.Kind, "call_id": event.Call.ID}
	if event.Progress != nil {
		item["message"] = event.Progress.Message
	}
	r.write("item", item)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func showReply(reply *toolkernel.Reply) object {
	shown := object{"id": reply.Call.ID, "state": reply.Call.State, "replayed": reply.Replayed, "repeat_of": showKey(reply.Call.RepeatOf)}
	if r := reply.Result; r != nil {
		result := object{"outcome": r.Outcome, "effect": r.Effect, "content": r.Content, "output_json": string(r.Output), "is_pruned": r.Pruned}
		if r.Error != nil {
			result["error_kind"] = r.Error.Kind
		}
		if r.OutputArtifact != nil {
			result["output_artifact_id"] = r.OutputArtifact.ID
		}
		shown["result"] = result
	}
	return shown
}

func showError(err error) object {
	if refused, ok := errors.AsType[*toolkernel.RefusedError](err); ok {
		shown := object{"kind": "refused", "code": refused.Code, "message": refused.Message}
		if refused.RetryDelay > 0 {
			shown["retry_delay"] = refused.RetryDelay.Seconds()
		}
		return shown
	}
	if errors.Is(err, toolkernel.ErrUnavailable) {
		ids := []string{}
		if failure, ok := errors.AsType[*toolkernel.CallError](err); ok {
			for _, call := range failure.Calls {
				ids = append(ids, call.ID)
			}
		}
		return object{"kind": "unavailable", "call_ids": ids}
	}
	if errors.Is(err, context.Canceled) {
		return object{"kind": "aborted"}
	}
	return object{"kind": "other", "message": err.Error()}
}

func connect(r request) *toolkernel.Client {
	timeout := cmp.Or(time.Duration(r.ReconnectTimeout*float64(time.Second)), -1)
	config := toolkernel.Config{Target: r.Target, Token: r.Token, Scope: r.Scope, ReconnectTimeout: timeout}
	if r.TokenFile != "" {
		config.TokenFunc = func(context.Context) (string, error) {
			token, err := os.ReadFile(r.TokenFile)
			return string(token), err
		}
	}
	if r.TLS != nil {
		config.TLS = &tls.Config{}
	}
	if file := r.TLS["ca_file"]; file != "" {
		config.TLS.RootCAs = x509.NewCertPool()
		config.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(file)))
	}
	if file := r.TLS["cert_file"]; file != "" {
		config.TLS.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(file, r.TLS["key_file"]))}
	}
	return must(toolkernel.New(config))
}

func answer(ctx context.Context, client *toolkernel.Client, r request) (any, error) {
	waits := map[string]toolkernel.Wait{"approval": toolkernel.UntilPaused, "none": toolkernel.UntilRecorded}
	options := toolkernel.Options{Wait: waits[r.Wait], Secrets: r.Secrets}
	if r.Events {
		options.OnEvent = r.writeEvent
	}
	if r.Traceparent != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "traceparent", r.Traceparent)
	}
	list := []any{}
	switch r.Op {
	case "execute":
		reply, err := client.Execute(ctx, r.Call.read(), &options)
		if err != nil {
			return nil, err
		}
		return showReply(reply), nil
	case "batch":
		var calls []toolkernel.Call
		for _, call := range r.Calls {
			calls = append(calls, call.read())
		}
		batch := toolkernel.BatchOptions{Options: options, MaxConcurrency: r.MaxConcurrency, FailFast: r.FailFast}
		replies, err := client.ExecuteBatch(ctx, calls, &batch)
		for _, reply := range replies {
			list = append(list, showReply(reply))
		}
		return list, err
	case "add":
		a, _ := new(big.Int).SetString(r.A, 10)
		b, _ := new(big.Int).SetString(r.B, 10)
		reply, err := client.Execute(ctx, toolkernel.Call{Tool: "add", Input: must(json.Marshal(object{"a": a, "b": b}))}, nil)
		if err != nil {
			return nil, err
		}
		var sum any
		err = client.DecodeOutput(ctx, reply.Result, &sum)
		return fmt.Sprint(sum), err
	case "echo_twice":
		first, err := client.Execute(ctx, r.Call.read(), nil)
		if err != nil {
			return nil, err
		}
		var output any
		if err := client.DecodeOutput(ctx, first.Result, &output); err != nil {
			return nil, err
		}
		second, err := client.Execute(ctx, toolkernel.Call{Tool: "echo", Input: must(json.Marshal(output))}, nil)
		if err != nil {
			return nil, err
		}
		return string(second.Result.Output), nil
	case "read_output":
		reply, err := client.Execute(ctx, r.Call.read(), nil)
		if err != nil {
			return nil, err
		}
		var output any
		err = client.DecodeOutput(ctx, reply.Result, &output)
		return output, err
	case "cancel":
		return client.Cancel(ctx, "", r.Call.read().Key())
	case "preview":
		preview, err := client.Preview(ctx, r.Call.read(), nil)
		if err != nil {
			return nil, err
		}
		return object{"verdict": preview.Verdict, "reason": preview.Reason, "repeat_of": showKey(preview.RepeatOf), "can_be_confirmed": preview.CanBeConfirmed}, nil
	case "decide":
		_, err := client.Decide(ctx, r.Call.read().Key(), r.Decision, nil)
		return nil, err
	case "watch":
		filter := toolkernel.EventFilter{SessionID: r.SessionID, StopAtEnd: r.StopAtEnd}
		for event, err := range client.Watch(ctx, r.AfterSequence, filter) {
			if err != nil {
				return nil, err
			}
			r.writeEvent(event)
		}
		return nil, nil
	case "stream_output":
		for piece, err := range client.StreamOutput(ctx, r.Call.read().Key(), toolkernel.OutputOptions{}) {
			if err != nil {
				return nil, err
			}
			r.write("item", object{"stderr": piece.Stderr, "text": string(piece.Data)})
		}
		return nil, nil
	case "list_calls":
		filter := toolkernel.CallFilter{SessionID: r.SessionID, PageSize: r.PageSize, CallerID: r.CallerID}
		filter.Unresolved, filter.Outcomes, filter.Effects = r.Unresolved, r.Outcomes, r.Effects
		filter.Text = r.Text
		for call, err := range client.Calls(ctx, filter) {
			if err != nil {
				return nil, err
			}
			list = append(list, call.ID)
		}
		return list, nil
	case "get_overview":
		overview, err := client.Overview(ctx, toolkernel.LastHour)
		tools := object{}
		for _, tool := range overview.Tools {
			tools[tool.Tool] = []int64{tool.Total.Calls, tool.Total.Failed, tool.Unresolved}
		}
		return tools, err
	case "list_tools":
		tools, err := client.Tools(ctx)
		for _, tool := range tools {
			if tool.ReadOnly || !r.ReadOnly {
				list = append(list, tool.Name)
			}
		}
		return list, err
	case "read_artifact":
		artifact, err := client.OpenArtifact(ctx, r.ArtifactID)
		if err != nil {
			return nil, err
		}
		defer artifact.Close()
		hash := sha256.New()
		size, err := io.Copy(hash, artifact)
		return object{"size": size, "sha256": hex.EncodeToString(hash.Sum(nil))}, err
	}
	return operate(ctx, client, r)
}

func operate(ctx context.Context, client *toolkernel.Client, r request) (any, error) {
	switching := &toolkernel.SwitchOptions{Actor: r.Actor, AllScopes: r.AllScopes}
	if r.Traceparent != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "traceparent", r.Traceparent)
	}
	list := []any{}
	switch r.Op {
	case "get_call":
		get := client.GetCall
		if r.Peek {
			get = client.PeekCall
		}
		stored, err := get(ctx, r.Call.read().Key())
		if err != nil {
			return nil, err
		}
		shown := object{"sent_by": stored.SentBy, "idempotency_key": stored.IdempotencyKey}
		if erasure := stored.Call.Erasure; erasure != nil {
			shown["erased_by"] = erasure.ErasedBy
		}
		if r := stored.Call.Resolution; r != nil {
			shown["resolution"] = object{"effect": r.Effect, "output_json": string(r.Output), "reason": r.Reason, "resolved_by": r.ResolvedBy}
		}
		return shown, nil
	case "resolve":
		options := toolkernel.ResolveOptions{Output: []byte(r.OutputJSON), Reason: r.Reason, Actor: r.Actor}
		_, err := client.Resolve(ctx, r.Call.read().Key(), r.Effect, &options)
		return nil, err
	case "disable":
		return switchedBy(client.DisableTool(ctx, r.ToolName, r.Reason, switching))
	case "enable":
		return switchedBy(client.EnableTool(ctx, r.ToolName, switching))
	case "get_tool":
		status, err := client.GetTool(ctx, r.ToolName)
		if err != nil {
			return nil, err
		}
		for _, each := range status.Switches {
			list = append(list, each.Reason)
		}
		return object{"disabled": status.Disabled, "executor_kind": status.ExecutorKind, "reasons": list}, nil
	case "delete_session":
		deleted, err := client.DeleteSession(ctx, r.SessionID, r.Actor)
		if err != nil {
			return nil, err
		}
		return []int64{deleted.Calls, deleted.Runs, deleted.Views}, nil
	case "list_runs":
		for run, err := range client.Runs(ctx, toolkernel.RunFilter{SessionID: r.SessionID, States: r.States, PageSize: r.PageSize}) {
			if err != nil {
				return nil, err
			}
			list = append(list, run.ID)
		}
		return list, nil
	case "list_scopes":
		return client.Scopes(ctx)
	case "reload":
		report, err := client.Reload(ctx, "")
		if err != nil {
			return nil, err
		}
		return report.AddedTools, nil
	}
	return nil, fmt.Errorf("there is no op %q", r.Op)
}

func switchedBy(done *toolkernel.ToolSwitch, err error) (any, error) {
	if done == nil {
		return nil, err
	}
	return done.SwitchedBy, err
}

func main() {
	client := must(toolkernel.New(toolkernel.Config{}))
	aborts := map[int]context.CancelFunc{}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var requests []request
		must(0, input.Decode(&requests))
		for _, r := range requests {
			switch r.Op {
			case "connect":
				must(0, client.Close())
				client = connect(r)
				r.write("value", nil)
			case "abort":
				aborts[r.Request]()
				r.write("value", nil)
			default:
				ctx, abort := context.WithCancel(context.Background())
				aborts[r.ID] = abort
				go func(client *toolkernel.Client) {
					if value, err := answer(ctx, client, r); err != nil {
						r.write("error", showError(err))
					} else {
						r.write("value", value)
					}
				}(client)
			}
		}
	}
	must(0, client.Close())
	for deadline := time.Now().Add(20 * time.Second); runtime.NumGoroutine() > 1; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
			log.Fatal("the clients have left goroutines behind")
		}
	}
}
