package driver

import (
	"path"
	"time"

	"google.golang.org/grpc"
)

// interceptStream gives a streaming call its code, its log line and its metrics. Every such call needs Azure.
func (i *interceptor) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	ctx, began, method := stream.Context(), time.Now(), path.Base(info.FullMethod)
	call := &streamCall{ServerStream: stream}
	defer func() {
		if p := recover(); p != nil {
			err = i.recovered(ctx, method, p)
		}
		err = i.finish(ctx, info.FullMethod, call.request, nil, err, time.Since(began))
	}()
	if err := i.config.whyNoAzure(); err != nil {
		return err
	}
	return handler(service, call)
}

// streamCall keeps the request for the log.
type streamCall struct {
	grpc.ServerStream
	request any
}

func (c *streamCall) RecvMsg(request any) error {
	c.request = request
	return c.ServerStream.RecvMsg(request)
}
