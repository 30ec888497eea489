package toolkernel

import (
	"context"
	"time"

	pb "toolkernel.invalid/toolkernel/v1"
)

// Period is how far back an [Overview] looks.
type Period int32

// These have 30, 24 and 28 buckets.
const (
	LastHour = Period(pb.Period_PERIOD_HOUR)
	LastDay  = Period(pb.Period_PERIOD_DAY)
	LastWeek = Period(pb.Period_PERIOD_WEEK)
)

// Overview is what a scope's calls have done. Its first bucket begins at Start.
type Overview struct {
	Start       time.Time
	BucketWidth time.Duration
	AllTools    ToolOverview
	// Tools has those that need a person first, and then the busiest.
	Tools []ToolOverview
	// IsIncomplete means that some calls are not counted yet, as after an upgrade.
	IsIncomplete bool
}

// ToolOverview is what one tool's calls have done. The last two counts are of now.
type ToolOverview struct {
	Tool             string
	Total            Tally
	Buckets          []Tally
	AwaitingApproval int64
	Unresolved       int64
}

// Tally counts the calls that were recorded in a span of time.
type Tally struct {
	Calls int64
	// Failed counts those that ended as a failure, a timeout or unknown.
	Failed         int64
	StoppedRepeats int64
	MedianLatency  time.Duration
	P95Latency     time.Duration
}

// Overview returns each tool's calls, failures and latency in buckets, and what needs a person.
func (c *Client) Overview(ctx context.Context, period Period) (Overview, error) {
	response, err := unary(ctx, c, c.kernel.GetOverview, &pb.GetOverviewRequest{Period: pb.Period(period)})
	if err != nil {
		return Overview{}, err
	}
	overview := Overview{
		Start:        readTime(response.Start),
		BucketWidth:  response.BucketWidth.AsDuration(),
		AllTools:     readToolOverview(response.AllTools),
		IsIncomplete: response.IsIncomplete,
	}
	for _, tool := range response.Tools {
		overview.Tools = append(overview.Tools, readToolOverview(tool))
	}
	return overview, nil
}

func readToolOverview(message *pb.ToolOverview) ToolOverview {
	tool := ToolOverview{
		Tool:             message.GetToolName(),
		Total:            readTally(message.GetTotal()),
		AwaitingApproval: message.GetAwaitingApproval(),
		Unresolved:       message.GetUnresolved(),
	}
	for _, bucket := range message.GetBuckets() {
		tool.Buckets = append(tool.Buckets, readTally(bucket))
	}
	return tool
}

func readTally(message *pb.Tally) Tally {
	return Tally{
		Calls:          message.GetCalls(),
		Failed:         message.GetFailed(),
		StoppedRepeats: message.GetStoppedRepeats(),
		MedianLatency:  message.GetMedianLatency().AsDuration(),
		P95Latency:     message.GetP95Latency().AsDuration(),
	}
}
