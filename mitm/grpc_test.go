package mitm

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	testgrpc "google.golang.org/grpc/interop/grpc_testing"
)

// The interop cases report a failure by logging it as fatal.
type fatalPanics struct{ grpclog.LoggerV2 }

func (fatalPanics) Fatal(args ...any)   { panic(fmt.Sprint(args...)) }
func (fatalPanics) Fatalln(args ...any) { panic(fmt.Sprint(args...)) }

func init() {
	grpclog.SetLoggerV2(fatalPanics{grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)})
}

func dialGRPC(t *testing.T, w *world, d door, port uint16) *grpc.ClientConn {
	serverSide, clientSide := insecure.NewCredentials(), insecure.NewCredentials()
	if port == 443 {
		serverSide, clientSide = credentials.NewTLS(w.tlsFor("rpc.test")), credentials.NewTLS(&tls.Config{RootCAs: w.gatewayRoots})
	}
	server, ln := grpc.NewServer(grpc.Creds(serverSide)), w.listen("rpc.test", port)
	testgrpc.RegisterTestServiceServer(server, interop.NewTestServer())
	w.wg.Go(func() { _ = server.Serve(ln) })
	t.Cleanup(server.Stop)
	conn := must(grpc.NewClient(fmt.Sprint("passthrough:///rpc.test:", port), grpc.WithTransportCredentials(clientSide),
		grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) { return w.dialAddress(d, address) })))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestGRPCInterop(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		for _, port := range []uint16{443, 80} {
			w := newWorld(t, allow("rpc.test"))
			conn := dialGRPC(t, w, d, port)
			client := testgrpc.NewTestServiceClient(conn)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			for _, run := range []func(context.Context, testgrpc.TestServiceClient, ...grpc.CallOption){
				interop.DoEmptyUnaryCall, interop.DoLargeUnaryCall, interop.DoClientStreaming, interop.DoServerStreaming,
				interop.DoPingPong, interop.DoEmptyStream, interop.DoTimeoutOnSleepingServer, interop.DoCancelAfterBegin,
				interop.DoCancelAfterFirstResponse, interop.DoCustomMetadata, interop.DoStatusCodeAndMessage, interop.DoSpecialStatusMessage,
			} {
				run(ctx, client)
			}
			interop.DoUnimplementedMethod(ctx, conn)
			interop.DoUnimplementedService(ctx, testgrpc.NewUnimplementedServiceClient(conn))
			assertEqual(t, "connections", w.dialsTo("rpc.test"), 1)

			x := w.exchange("/grpc.testing.TestService/EmptyCall")
			assertEqual(t, "error", x.Error, "")
			assertContains(t, string(x.Response.Body), "grpc-status: 0\r\n")
			again := w.proxy.Replay(ctx, w.client.Load(), Origin{Host: x.Host, Port: x.Port, TLS: x.TLS}, append(x.Request.Head, x.Request.Body...))
			assertEqual(t, "replayed", string(again.Response.Body), string(x.Response.Body))
		}
	})
}
