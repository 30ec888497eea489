package toolkernel

import (
	"context"
	"iter"
	"time"

	pb "toolkernel.invalid/toolkernel/v1"
)

// RunState is where a run of a plan stands.
type RunState string

// A run in one of the last three states has ended.
const (
	RunRunning          RunState = "running"
	RunAwaitingApproval RunState = "awaiting_approval"
	RunCompensating     RunState = "compensating"
	RunSucceeded        RunState = "succeeded"
	RunFailed           RunState = "failed"
	RunCancelled        RunState = "cancelled"
)

// RunSummary is a run of a plan, without its tasks.
type RunSummary struct {
	ID        string
	SessionID string
	PlanID    string
	State     RunState
	CreatedAt time.Time
	// EndedAt is zero while the run is under way.
	EndedAt time.Time
	// Erasure is nil unless the run's session was erased.
	Erasure *Erasure
}

// RunFilter chooses runs. A run must match every field that is set.
type RunFilter struct {
	SessionID string
	States    []RunState
	// PageSize is how many runs to fetch at a time. Zero means 100.
	PageSize int32
}

// Runs yields runs, newest first. It fetches each page when the loop reaches it. An error is the
// last thing that it yields.
func (c *Client) Runs(ctx context.Context, filter RunFilter) iter.Seq2[RunSummary, error] {
	return func(yield func(RunSummary, error) bool) {
		wanted, err := runStates.numbersOf(filter.States)
		if err != nil {
			yield(RunSummary{}, err)
			return
		}
		request := &pb.ListRunsRequest{SessionId: filter.SessionID, States: wanted, PageSize: filter.PageSize}
		for {
			page, err := unary(ctx, c, pb.NewPlanServiceClient(c.conns).ListRuns, request)
			if err != nil {
				yield(RunSummary{}, err)
				return
			}
			for _, run := range page.Runs {
				if !yield(readRunSummary(run), nil) {
					return
				}
			}
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				return
			}
		}
	}
}

func readRunSummary(run *pb.RunSummary) RunSummary {
	return RunSummary{
		ID:        run.RunId,
		SessionID: run.SessionId,
		PlanID:    run.PlanId,
		State:     runStates[run.State],
		CreatedAt: readTime(run.CreatedAt),
		EndedAt:   readTime(run.EndedAt),
		Erasure:   readErasure(run.Erasure),
	}
}
