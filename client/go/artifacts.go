package toolkernel

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	pb "toolkernel.invalid/toolkernel/v1"
)

// OpenArtifact returns a reader of an artifact's bytes, which goes on where it was after an outage.
// The caller must close it. It fails once ctx has ended.
func (c *Client) OpenArtifact(ctx context.Context, id string) (io.ReadCloser, error) {
	reader := &artifactReader{stream: resuming(ctx, c, c.kernel.ReadArtifact, &pb.ReadArtifactRequest{Id: id})}
	if reader.fill(); reader.err != nil && reader.err != io.EOF {
		return nil, reader.err
	}
	return reader, nil
}

type artifactReader struct {
	stream *resumingStream[pb.ReadArtifactRequest, pb.ReadArtifactResponse]
	unread []byte
	err    error
}

func (r *artifactReader) fill() {
	response, err := r.stream.next()
	r.unread, r.err = response.GetData(), err
	r.stream.request.Offset += int64(len(r.unread))
	if err != nil {
		r.stream.close()
	}
}

func (r *artifactReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.fill()
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *artifactReader) Close() error {
	r.stream.close()
	return nil
}

// DecodeOutput decodes a tool's output into v, like [json.Unmarshal]. It reads the artifact if the
// output was too large for the result. A number that goes into an interface becomes a
// [json.Number], so that none is rounded. If the output is gone, the error is [ErrPruned].
func (c *Client) DecodeOutput(ctx context.Context, result *Result, v any) error {
	var output io.Reader
	switch {
	case result == nil:
		return errors.New("toolkernel: the call has no output, because it has not ended")
	case result.Pruned:
		return ErrPruned
	case len(result.Output) > 0:
		output = bytes.NewReader(result.Output)
	case result.OutputArtifact != nil:
		artifact, err := c.OpenArtifact(ctx, result.OutputArtifact.ID)
		if err != nil {
			return err
		}
		defer artifact.Close()
		output = artifact
	default:
		return fmt.Errorf("toolkernel: the call has no output; its outcome is %s: %s", result.Outcome, result.Content)
	}
	decoder := json.NewDecoder(output)
	decoder.UseNumber()
	return decoder.Decode(v)
}
