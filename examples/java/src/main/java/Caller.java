import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import java.util.Locale;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import toolkernel.v1.CallRef;
import toolkernel.v1.CancelRequest;
import toolkernel.v1.ExecuteRequest;
import toolkernel.v1.KernelServiceGrpc;
import toolkernel.v1.KernelServiceGrpc.KernelServiceBlockingStub;
import toolkernel.v1.ListToolsRequest;
import toolkernel.v1.ToolCall;
import toolkernel.v1.Wait;
import toolkernel.v1.WatchEventsRequest;

/**
 * Lists tools, executes a call, replays it, and watches and cancels another.
 *
 * <pre>mvn --quiet exec:java -Dexec.args=ADDRESS</pre>
 */
public final class Caller {
  private static final String SESSION = "java-" + UUID.randomUUID();

  public static void main(String[] args) throws InterruptedException {
    var address = args.length > 0 ? args[0] : "127.0.0.1:50051";
    var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    try {
      run(KernelServiceGrpc.newBlockingStub(channel));
    } finally {
      channel.shutdownNow().awaitTermination(5, TimeUnit.SECONDS);
    }
  }

  private static void run(KernelServiceBlockingStub kernel) {
    for (var tool : kernel.listTools(ListToolsRequest.getDefaultInstance()).getToolsList()) {
      System.out.println("tool: " + tool.getName());
    }

    // The second time, the key is already recorded, so the tool does not run.
    var add = request("call_0", "go.add", "{\"a\": 9007199254740992, \"b\": 1}").build();
    for (int time = 0; time < 2; time++) {
      var reply = kernel.execute(add);
      var content = reply.getResult().getContent();
      System.out.println("result: " + content + ", replayed: " + reply.getReplayed());
    }

    var watch = kernel.watchEvents(WatchEventsRequest.newBuilder().setSessionId(SESSION).build());
    watch.next(); // The first message confirms the subscription.
    kernel.execute(request("call_1", "go.sleep", "{\"seconds\": 60}").setWait(Wait.WAIT_NONE).build());
    while (watch.hasNext()) {
      for (var event : watch.next().getEventsList()) {
        var kind = event.getKind().name().replace("EVENT_KIND_", "");
        System.out.println("event: " + kind.toLowerCase(Locale.ROOT));
        if (event.hasResult()) {
          return;
        }
        if (event.hasProgress()) {
          var sleep = CallRef.newBuilder().setId("call_1").setSessionId(SESSION);
          kernel.cancel(CancelRequest.newBuilder().setCall(sleep).setReason("enough").build());
        }
      }
    }
  }

  private static ExecuteRequest.Builder request(String id, String tool, String input) {
    var call = ToolCall.newBuilder().setId(id).setSessionId(SESSION);
    return ExecuteRequest.newBuilder().setCall(call.setToolName(tool).setInputJson(input));
  }
}
