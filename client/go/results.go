package toolkernel

import (
	"encoding/json"
	"time"
)

// Result is how a call ended.
type Result struct {
	Outcome Outcome
	// Effect says whether the tool did its work. Read it before you try again with other arguments,
	// which the server cannot tell from new work.
	Effect Effect
	// Content is the text to give the model, whatever the outcome.
	Content string
	// Media are images and sounds to give the model.
	Media []Media
	// Output is what the tool returned. It is nil if there is none, or if it is too large; see
	// [Client.DecodeOutput].
	Output json.RawMessage
	// OutputArtifact holds the whole output, if Content was cut or Output left out.
	OutputArtifact *Artifact
	// Artifacts are the files that the tool saved.
	Artifacts []Artifact
	// Error is nil on success.
	Error *ErrorDetail
	// Duration is how long the last attempt ran.
	Duration time.Duration
	// Pruned means that the call was sent again after its retention, and did not run again. Only its
	// Outcome and Effect are known, so a nil Output says nothing of what the tool returned.
	Pruned bool
}

// Outcome is what became of a call.
type Outcome string

// OutcomeUnknown means that the tool or the server went away in mid-call.
const (
	OutcomeSuccess   Outcome = "success"
	OutcomeFailure   Outcome = "failure"
	OutcomeCancelled Outcome = "cancelled"
	OutcomeTimeout   Outcome = "timeout"
	OutcomeUnknown   Outcome = "unknown"
)

// Effect says whether a tool did its work.
type Effect string

// The tool never ran, started without returning a success, or returned one.
const (
	EffectNone     Effect = "none"
	EffectPossible Effect = "possible"
	EffectApplied  Effect = "applied"
)

// ErrorDetail is why a call did not succeed.
type ErrorDetail struct {
	Kind    ErrorKind
	Message string
	// Retryable means that the tool allows another try, after RetryAfter. That takes a new id.
	Retryable  bool
	RetryAfter time.Duration
}

// ErrorKind is a class of failure.
type ErrorKind string

// With the first four kinds, the tool never ran, unless the policy denied its output.
const (
	KindUnknownTool     ErrorKind = "unknown_tool"
	KindValidationError ErrorKind = "validation_error"
	KindUnavailable     ErrorKind = "unavailable"
	KindDenied          ErrorKind = "denied"
	KindExecutionError  ErrorKind = "execution_error"
	KindUnhandledError  ErrorKind = "unhandled_error"
	KindOutputError     ErrorKind = "output_error"
	KindTimeout         ErrorKind = "timeout"
	KindCancelled       ErrorKind = "cancelled"
	KindWorkerLost      ErrorKind = "worker_lost"
)

// Artifact describes bytes that are stored beside a call. [Client.OpenArtifact] reads them.
type Artifact struct {
	ID string
	// Name was chosen by the tool. Do not use it as a path without checking it.
	Name      string
	MediaType string
	Size      int64
	// SHA256 is in lower-case hex.
	SHA256 string
}

// Media is an image or a sound.
type Media struct {
	Artifact
	// Data is empty if the result's media were too large to include. Read the artifact then.
	Data []byte
}
