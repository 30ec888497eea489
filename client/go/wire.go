package toolkernel

// This file converts between the package's values and protobuf's messages.

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "toolkernel.invalid/toolkernel/v1"
)

// An enum names a protobuf enum's numbers, in lower case and without their prefix. The name of
// UNSPECIFIED, or of an unknown number, is empty.
type enum[Number ~int32, Name ~string] map[Number]Name

var (
	decisions  = newEnum[pb.Decision, Decision](pb.Decision_name)
	effects    = newEnum[pb.Effect, Effect](pb.Effect_name)
	errorKinds = newEnum[pb.ErrorKind, ErrorKind](pb.ErrorKind_name)
	eventKinds = newEnum[pb.EventKind, EventKind](pb.EventKind_name)
	outcomes   = newEnum[pb.Outcome, Outcome](pb.Outcome_name)
	runStates  = newEnum[pb.RunState, RunState](pb.RunState_name)
	states     = newEnum[pb.CallState, State](pb.CallState_name)
	verdicts   = newEnum[pb.Verdict, Verdict](pb.Verdict_name)
)

func newEnum[Number ~int32, Name ~string](names map[int32]string) enum[Number, Name] {
	prefix, e := strings.TrimSuffix(names[0], "UNSPECIFIED"), enum[Number, Name]{}
	for number, name := range names {
		if number != 0 {
			e[Number(number)] = Name(strings.ToLower(strings.TrimPrefix(name, prefix)))
		}
	}
	return e
}

func (e enum[Number, Name]) numberOf(wanted Name) (Number, error) {
	for number, name := range e {
		if name == wanted {
			return number, nil
		}
	}
	return 0, fmt.Errorf("toolkernel: %q is not a value of %T", wanted, wanted)
}

func (e enum[Number, Name]) numbersOf(names []Name) (numbers []Number, err error) {
	numbers = make([]Number, len(names))
	for i, name := range names {
		if numbers[i], err = e.numberOf(name); err != nil {
			return nil, err
		}
	}
	return numbers, nil
}

func mapped[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// wellFormed makes text from a model or a person fit to send, since protobuf refuses broken UTF-8.
func wellFormed(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

func writeDuration(duration time.Duration) *durationpb.Duration {
	if duration == 0 {
		return nil
	}
	return durationpb.New(duration)
}

func writeKey(key Key) *pb.CallRef {
	return &pb.CallRef{Id: key.ID, SessionId: key.SessionID, Turn: key.Turn}
}

func writeCall(call Call) *pb.ToolCall {
	message := &pb.ToolCall{
		Id:        call.ID,
		SessionId: call.SessionID,
		Turn:      call.Turn,
		ToolName:  wellFormed(call.Tool),
		Arguments: &pb.ToolCall_InputJson{InputJson: string(call.Input)},
		Metadata:  call.Metadata,
	}
	if call.ConfirmedRepeatOf != nil {
		message.ConfirmedRepeatOf = writeKey(*call.ConfirmedRepeatOf)
	}
	return message
}

func writeContext(context ExecutionContext) *pb.ExecutionContext {
	return &pb.ExecutionContext{
		CallerId:         context.CallerID,
		Workspace:        context.Workspace,
		Capabilities:     context.Capabilities,
		AllowedTools:     context.AllowedTools,
		Tags:             context.Tags,
		AssistantMessage: wellFormed(context.AssistantMessage),
		Metadata:         context.Metadata,
	}
}

func writeRetry(retry *RetryPolicy) *pb.RetryPolicy {
	if retry == nil {
		return nil
	}
	backoff := pb.Backoff_BACKOFF_EXPONENTIAL
	if retry.Fixed {
		backoff = pb.Backoff_BACKOFF_FIXED
	}
	return &pb.RetryPolicy{
		Attempts: retry.Attempts,
		Backoff:  backoff,
		Base:     writeDuration(retry.Base),
		Max:      writeDuration(retry.Max),
		Jitter:   retry.Jitter,
	}
}

func writeExecute(call *pb.ToolCall, wait pb.Wait, options Options) *pb.ExecuteRequest {
	return &pb.ExecuteRequest{
		Call:    call,
		Wait:    wait,
		Context: writeContext(options.Context),
		Timeout: writeDuration(options.Timeout),
		Retry:   writeRetry(options.Retry),
		Secrets: options.Secrets,
	}
}

func writeExecuteBatch(calls []*pb.ToolCall, wait pb.Wait, options BatchOptions) *pb.ExecuteBatchRequest {
	return &pb.ExecuteBatchRequest{
		Calls:          calls,
		Wait:           wait,
		Context:        writeContext(options.Context),
		Timeout:        writeDuration(options.Timeout),
		Retry:          writeRetry(options.Retry),
		Secrets:        options.Secrets,
		MaxConcurrency: options.MaxConcurrency,
		FailFast:       options.FailFast,
	}
}

func readTime(timestamp *timestamppb.Timestamp) time.Time {
	if timestamp == nil {
		return time.Time{}
	}
	return timestamp.AsTime()
}

// readJSON gives nil for no text, because json.Marshal refuses a RawMessage that is merely empty.
func readJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

func readKey(ref *pb.CallRef) *Key {
	if ref == nil {
		return nil
	}
	return &Key{ref.Id, ref.SessionId, ref.Turn}
}

func readTool(spec *pb.ToolSpec) Tool {
	return Tool{
		Name:         spec.Name,
		Alias:        spec.Alias,
		Description:  spec.Description,
		InputSchema:  readJSON(spec.InputSchemaJson),
		OutputSchema: readJSON(spec.OutputSchemaJson),
		Idempotent:   spec.Idempotent,
		ReadOnly:     spec.ReadOnly,
		Timeout:      spec.Timeout.AsDuration(),
	}
}

func readCall(call *pb.ToolCall) RecordedCall {
	recorded := RecordedCall{
		Call: Call{
			ID:        call.GetId(),
			SessionID: call.GetSessionId(),
			Turn:      call.GetTurn(),
			Tool:      call.GetToolName(),
			Input:     readJSON(call.GetInputJson()),
			Metadata:  call.GetMetadata(),
		},
		State:      states[call.GetState()],
		Attempts:   call.GetAttempt(),
		Repairs:    call.GetRepairs(),
		CreatedAt:  readTime(call.GetCreatedAt()),
		StartedAt:  readTime(call.GetStartedAt()),
		FinishedAt: readTime(call.GetFinishedAt()),
		Erasure:    readErasure(call.GetErasure()),
		RepeatOf:   readKey(call.GetRepeatOf()),

		SecretsDeadline: readTime(call.GetSecretsDeadline()),
		InputPreview:    call.GetInputPreview(),
	}
	if r := call.GetResolution(); r != nil {
		recorded.Resolution = &Resolution{effects[r.Effect], readJSON(r.OutputJson), r.Reason, r.ResolvedBy, readTime(r.ResolvedAt)}
	}
	if approval := call.GetApproval(); approval != nil {
		recorded.Approval = &Approval{
			Reason:         approval.Reason,
			ExpiresAt:      readTime(approval.ExpiresAt),
			Decision:       decisions[approval.Decision],
			DecidedBy:      approval.DecidedBy,
			DecisionReason: approval.DecisionReason,
			DefaultsJSON:   approval.DefaultsJson,
		}
	}
	return recorded
}

func readErasure(erasure *pb.Erasure) *Erasure {
	if erasure == nil {
		return nil
	}
	return &Erasure{erasure.ErasedBy, readTime(erasure.ErasedAt)}
}

func readContext(context *pb.ExecutionContext) ExecutionContext {
	return ExecutionContext{
		CallerID:         context.GetCallerId(),
		Workspace:        context.GetWorkspace(),
		Capabilities:     context.GetCapabilities(),
		AllowedTools:     context.GetAllowedTools(),
		Tags:             context.GetTags(),
		AssistantMessage: context.GetAssistantMessage(),
		Metadata:         context.GetMetadata(),
	}
}

func readArtifact(artifact *pb.Artifact) Artifact {
	return Artifact{
		ID:        artifact.GetId(),
		Name:      artifact.GetName(),
		MediaType: artifact.GetMediaType(),
		Size:      artifact.GetSize(),
		SHA256:    artifact.GetSha256(),
	}
}

func readResult(message *pb.ToolResult) *Result {
	if message == nil {
		return nil
	}
	result := &Result{
		Outcome:   outcomes[message.Outcome],
		Effect:    effects[message.Effect],
		Content:   message.Content,
		Media:     mapped(message.Media, func(m *pb.Media) Media { return Media{readArtifact(m.Artifact), m.Data} }),
		Output:    readJSON(message.OutputJson),
		Artifacts: mapped(message.Artifacts, readArtifact),
		Duration:  message.Duration.AsDuration(),
	}
	if message.OutputArtifact != nil {
		result.OutputArtifact = new(readArtifact(message.OutputArtifact))
	}
	if e := message.Error; e != nil {
		result.Error = &ErrorDetail{errorKinds[e.Kind], e.Message, e.Retryable, e.RetryAfter.AsDuration()}
	}
	return result
}

// A replyMessage is an ExecuteResponse or a BatchItem.
type replyMessage interface {
	GetCall() *pb.ToolCall
	GetResult() *pb.ToolResult
	GetReplayed() bool
}

func readReply(message replyMessage) *Reply {
	result := readResult(message.GetResult())
	if result != nil {
		result.Pruned = message.GetCall().GetIsPruned()
	}
	return &Reply{readCall(message.GetCall()), result, message.GetReplayed()}
}

func readEvent(message *pb.Event) Event {
	event := Event{
		Sequence: message.Sequence,
		Kind:     eventKinds[message.Kind],
		Time:     readTime(message.Timestamp),
		Call:     readCall(message.Call),
		Context:  readContext(message.Context),
		Result:   readResult(message.Result),
		Reason:   message.Reason,
	}
	if progress := message.Progress; progress != nil {
		event.Progress = &Progress{progress.Message, progress.Fraction}
	}
	return event
}
