package toolkernel

import (
	"context"
	"io"
	"iter"

	pb "toolkernel.invalid/toolkernel/v1"
)

// OutputPiece is the next bytes of an attempt's output, or word that some cannot be read.
type OutputPiece struct {
	Attempt int
	// Offset is how many bytes the attempt wrote before these, on both streams together.
	Offset int64
	// Stderr says that Data went to standard error, and not to standard output.
	Stderr bool
	// Data may begin or end within a character.
	Data []byte
	// Withheld says that this credential may not read the output, or not until the call has ended.
	Withheld bool
	// Truncated says that the rest was past the server's max_output_bytes, and was dropped.
	Truncated bool
}

// OutputOptions choose where [Client.StreamOutput] starts and stops.
type OutputOptions struct {
	// Attempt counts from 1. Zero is the latest.
	Attempt int
	// Offset is how many bytes of that attempt to skip. A negative number counts from its end.
	Offset int64
	// StopAtEnd ends the stream with what that attempt has written so far.
	StopAtEnd bool
}

// StreamOutput yields what a call's tool writes, in order and each byte once, across reconnects. It
// goes on, through any later attempts, until the call has ended. An error is the last thing that it
// yields.
func (c *Client) StreamOutput(ctx context.Context, key Key, options OutputOptions) iter.Seq2[OutputPiece, error] {
	return func(yield func(OutputPiece, error) bool) {
		request := &pb.ReadOutputRequest{
			Call:    writeKey(key),
			Attempt: int32(options.Attempt),
			Offset:  options.Offset,
			Follow:  !options.StopAtEnd,
		}
		stream := resuming(ctx, c, c.kernel.ReadOutput, request)
		defer stream.close()
		for {
			response, err := stream.next()
			if err != nil {
				if err != io.EOF {
					yield(OutputPiece{}, err)
				}
				return
			}
			request.Attempt, request.Offset = response.Attempt, response.Offset+int64(len(response.Data))
			piece := OutputPiece{
				Attempt:   int(response.Attempt),
				Offset:    response.Offset,
				Stderr:    response.Stream == pb.OutputStream_OUTPUT_STREAM_STDERR,
				Data:      response.Data,
				Withheld:  response.Withheld,
				Truncated: response.Truncated,
			}
			isHeartbeat := len(piece.Data) == 0 && !piece.Withheld && !piece.Truncated
			if !isHeartbeat && !yield(piece, nil) {
				return
			}
		}
	}
}
