package toolkernel

import (
	"encoding/json"
	"time"
)

// Tool is a tool, as a model needs to know it.
type Tool struct {
	Name string
	// Alias is a name that every provider accepts. A call may use either.
	Alias       string
	Description string
	InputSchema json.RawMessage
	// OutputSchema is nil if the tool declares none.
	OutputSchema json.RawMessage
	// Idempotent means that the server may run the tool again after a crash.
	Idempotent bool
	// ReadOnly means that the tool changes nothing, so its calls are never in doubt.
	ReadOnly bool
	Timeout  time.Duration
}

// Call is one request by a model to run one tool. The server runs each [Key] once: the same call
// again attaches to the run in progress, or replays its result.
type Call struct {
	// ID is the id that the model gave the call. If it is empty the client makes one, which covers
	// the client's own resending but not a restart of your program.
	ID        string
	SessionID string
	// Turn names the model's message, because providers reuse ids from one message to the next.
	Turn int32
	// Tool is the tool's name or alias.
	Tool string
	// Input is the model's text as it came. Text that is not JSON gives a result for the model to
	// read, not an error.
	Input json.RawMessage
	// Metadata is stored and returned, and is not part of the call's identity.
	Metadata map[string]string
	// ConfirmedRepeatOf is an earlier call that may have acted. A person has been told so, and wants
	// this repeat of it to run all the same. It is never returned.
	ConfirmedRepeatOf *Key
}

// Key identifies a call.
type Key struct {
	ID        string
	SessionID string
	Turn      int32
}

// Key returns the call's key.
func (c Call) Key() Key {
	return Key{c.ID, c.SessionID, c.Turn}
}

// RecordedCall is a call with what the server knows of it. A time is zero until it has come.
type RecordedCall struct {
	Call
	State State
	// Attempts is how many times the tool was started.
	Attempts int32
	// Repairs has a line for each string in the input that the server decoded as JSON.
	Repairs    []string
	CreatedAt  time.Time
	StartedAt  time.Time
	FinishedAt time.Time
	// Approval is nil unless a person was asked.
	Approval *Approval
	// Resolution is nil unless it has been found whether a call in doubt acted.
	Resolution *Resolution
	// Erasure is nil unless the call's session was erased.
	Erasure *Erasure
	// SecretsDeadline is zero unless the call waits for secrets that were lost with its server. The
	// call ends at this time, unless it is sent again with them.
	SecretsDeadline time.Time
	// RepeatOf is nil unless an earlier call held this one, gave it its result, or lent it its
	// idempotency key.
	RepeatOf *Key
	// InputPreview is the start of the masked input, if a [CallFilter] has asked for it.
	InputPreview string
}

// Reply is the server's answer to a call.
type Reply struct {
	Call RecordedCall
	// Result is nil if the call has not ended, which cannot be with [UntilResult].
	Result *Result
	// Replayed means that the server already had the call, perhaps from an earlier try.
	Replayed bool
}

// State is where a call stands. A state that only a newer server knows is empty, so tell that a
// call has ended by its result.
type State string

// The last five states are final.
const (
	StatePending          State = "pending"
	StateAwaitingApproval State = "awaiting_approval"
	StateRunning          State = "running"
	StateCompleted        State = "completed"
	StateFailed           State = "failed"
	StateCancelled        State = "cancelled"
	StateTimedOut         State = "timed_out"
	StateLost             State = "lost"
)

// Approval is a person's say on one call.
type Approval struct {
	// Reason is why a person is asked.
	Reason    string
	ExpiresAt time.Time
	// Decision is empty until there is one.
	Decision       Decision
	DecidedBy      string
	DecisionReason string
	// DefaultsJSON has the defaults for what the input leaves out, by JSON pointer, or is empty.
	DefaultsJSON string
}

// Decision is the answer to a request for approval.
type Decision string

// Only the server records Expired, when nobody has answered in time.
const (
	Approve Decision = "approve"
	Deny    Decision = "deny"
	Expired Decision = "expired"
)

// ExecutionContext says who is calling, and where. It is stored with the call and given to the tool.
type ExecutionContext struct {
	// CallerID is the agent or user on whose behalf the call is made.
	CallerID string
	// Workspace is the tool's directory, relative to the server's workspace root.
	Workspace string
	// Capabilities narrow those of the credential. Empty means all of them.
	Capabilities []string
	// AllowedTools are the tools that the request may use. Empty means all.
	AllowedTools []string
	// Tags become attributes of the call's span.
	Tags map[string]string
	// AssistantMessage is the text that the model wrote along with its calls.
	AssistantMessage string
	Metadata         map[string]string
}

// RetryPolicy says when the server starts a tool again within one call.
type RetryPolicy struct {
	// Attempts is the total, with the first.
	Attempts int32
	// Base is the first wait, and Max the longest. Zero means 0.2 s and 30 s.
	Base, Max time.Duration
	// Fixed keeps every wait at Base. Otherwise each is twice the one before.
	Fixed bool
	// Jitter scales each wait by a random factor from 0.5 to 1.
	Jitter bool
}
