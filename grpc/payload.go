package ratelimit

import (
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ratelimit/ratelimit/core/api"
)

// This file makes a call an api.Sized, so that its message counts while it waits.

var _ api.Sized = call{}

// Size goes by the encoded size, which only a protobuf message tells.
func (c call) Size() int64 {
	switch payload := c.payload.(type) {
	case *oneRequestStream:
		return int64(proto.Size(payload.request))
	case interface{ Size() int }: // gogo's, whose custom types package proto cannot take
		return int64(payload.Size())
	default:
		return int64(proto.Size(asProto(payload)))
	}
}

func (c call) Received() bool {
	stream, isStream := c.payload.(*oneRequestStream)
	return !isStream || stream.received
}

func (c call) Receive() {
	if stream, isStream := c.payload.(*oneRequestStream); isStream {
		stream.receive(c.method)
	}
}

// asProto returns nil for a message of another kind.
func asProto(message any) proto.Message {
	switch message := message.(type) {
	case proto.Message:
		return message
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(message)
	default:
		return nil
	}
}

// oneRequestStream is a stream whose client sends one message. grpc-go keeps that in its
// buffers whether or not anybody asks for it, and it has to be received to be counted.
type oneRequestStream struct {
	grpc.ServerStream
	received bool
	// request and err are what the handler's first RecvMsg gets, unless request is nil.
	request proto.Message
	err     error
}

func (s *oneRequestStream) receive(method string) {
	s.received = true
	if requestType := requestTypeOf(method); requestType != nil {
		s.request = requestType.New().Interface()
		s.err = s.ServerStream.RecvMsg(s.request)
	}
}

// requestTypeOf returns the type that the handler is going to ask for, as the codec and other
// interceptors expect that. It returns nil unless generated code has registered the method.
func requestTypeOf(method string) protoreflect.MessageType {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	descriptor, isMethod := found.(protoreflect.MethodDescriptor)
	if !isMethod {
		return nil
	}
	requestType, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.Input().FullName())
	return requestType
}

func (s *oneRequestStream) RecvMsg(message any) error {
	request := s.request
	if request == nil {
		return s.ServerStream.RecvMsg(message)
	}
	s.request = nil
	if s.err != nil {
		return s.err
	}
	target := asProto(message)
	if target == nil {
		return status.Errorf(codes.Internal, "a handler asks for a %T, where its method has a protobuf message", message)
	}
	// Unlike proto.Merge, this also serves a handler that has another Go type for the message.
	encoded, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	return proto.Unmarshal(encoded, target)
}
