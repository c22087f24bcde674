import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterRequest;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** The masters for Scenarios. Each reports its observations in its final diagnostics, as <NAME=VALUE>. */
public class ScenarioMaster extends Master {
  private final StringBuilder observations = new StringBuilder();
  private final ContainerId containerId = ContainerId.fromString(System.getenv("CONTAINER_ID"));
  private final int attempt = containerId.getApplicationAttemptId().getAttemptId();

  private void observe(String name, Object value) {
    System.out.println(name + "=" + value);
    observations.append("<" + name + "=" + value + ">");
  }

  private List<Container> register() throws Exception {
    return rmClient.registerApplicationMaster("master.test", 1000 + attempt, null).getContainersFromPreviousAttempts();
  }

  private static AllocateRequest buildRequest(int responseId, List<ResourceRequest> asks, List<ContainerId> releases) {
    return AllocateRequest.newInstance(responseId, 0, asks, releases, null);
  }

  /** Uses the protocol directly, because AMRMClient recovers from some of these errors. */
  private void sendInvalidRequests() throws Exception {
    var protocol = ClientRMProxy.createRMProxy(new YarnConfiguration(), ApplicationMasterProtocol.class);
    var huge = ResourceRequest.newInstance(Priority.newInstance(1), "*", Resource.newInstance(1 << 30, 1), 1);
    var foreign = ContainerId.newContainerId(ApplicationAttemptId.newInstance(ApplicationId.newInstance(1, 1), 1), 2);
    var registration = RegisterApplicationMasterRequest.newInstance("", -1, null);
    observe("unregisteredAllocate",
        Scenarios.catchErrorName(() -> protocol.allocate(buildRequest(0, List.of(), List.of()))));
    register();
    observe("hugeAsk",
        Scenarios.catchErrorName(() -> protocol.allocate(buildRequest(0, List.of(huge), List.of()))));
    observe("foreignRelease",
        Scenarios.catchErrorName(() -> protocol.allocate(buildRequest(0, List.of(), List.of(foreign)))));
    observe("wrongResponseId",
        Scenarios.catchErrorName(() -> protocol.allocate(buildRequest(77, List.of(), List.of()))));
    rmClient.allocate(0);
    observe("secondRegister",
        Scenarios.catchErrorName(() -> protocol.registerApplicationMaster(registration)));
  }

  private Container startSleeper() throws Exception {
    Container container = start(allocateContainer(), "sleep 600");
    for (int polls = 0; polls < 600 && !isRunning(container); polls++) {
      Thread.sleep(100);
    }
    return container;
  }

  private boolean isRunning(Container container) throws Exception {
    return getStatus(container).getContainerSubState() == ContainerSubState.RUNNING;
  }

  private ContainerStatus getStatus(Container container) throws Exception {
    return nmClient.getContainerStatus(container.getId(), container.getNodeId());
  }

  private int release(Container container) throws Exception {
    rmClient.releaseAssignedContainer(container.getId());
    return awaitExitStatus(container);
  }

  private void runContainers() throws Exception {
    sendInvalidRequests();
    Container first = allocateContainer();
    observe("granted", first.getResource().getMemorySize() + " MB at priority " + first.getPriority());
    observe("exit0", awaitExitStatus(start(first, "exit 0")));
    observe("exit7", awaitExitStatus(start(allocateContainer(), "exit 7")));
    observe("notFound", awaitExitStatus(start(allocateContainer(), "no-such-program")));

    Container expanding = allocateContainer();
    String test = "test {{WHERE}} = $PWD:x -a -d <LOG_DIR> -a $CONTAINER_ID = " + expanding.getId();
    nmClient.startContainer(expanding,
        Submitter.buildLaunchContext(test, Map.of(), Map.of("WHERE", "{{PWD}}<CPS>x")));
    observe("expanded", awaitExitStatus(expanding));

    Container unlocalized = allocateContainer();
    nmClient.startContainer(unlocalized,
        Submitter.buildLaunchContext("true", Submitter.buildMissingResource(), Map.of()));
    observe("missingFile", awaitExitStatus(unlocalized));

    Container stopped = startSleeper();
    observe("status", getStatus(stopped).getState() + "/" + getStatus(stopped).getExitStatus());
    ContainerId unknown = ContainerId.newContainerId(containerId.getApplicationAttemptId(), 999);
    observe("unknownStatus",
        Scenarios.catchErrorName(() -> nmClient.getContainerStatus(unknown, stopped.getNodeId())));
    nmClient.stopContainer(stopped.getId(), stopped.getNodeId());
    observe("stopped", awaitExitStatus(stopped));

    observe("releasedRunning", release(startSleeper()));
    observe("releasedUnused", release(allocateContainer()));
  }

  private void keepContainers() throws Exception {
    List<Container> kept = register();
    if (attempt == 1) {
      startSleeper();
      // YARN keeps only containers that a node has reported as running. Its one node has done so by the time this
      // second container completes.
      awaitExitStatus(start(allocateContainer(), "true"));
      System.exit(1);
    }
    observe("kept", kept.size());
    observe("keptState", getStatus(kept.get(0)).getState());
    observe("keptReleased", release(kept.get(0)));
  }

  public static void main(String[] arguments) throws Exception {
    ScenarioMaster master = new ScenarioMaster();
    String error = Scenarios.catchErrorName(() -> {
      switch (arguments[0]) {
        case "containers" -> master.runContainers();
        case "keeps" -> master.keepContainers();
        case "givesUp" -> {
          master.register();
          master.finish(FinalApplicationStatus.FAILED, "<reason=its own>");
        }
        default -> {
          master.register();
          Thread.sleep(600_000);
        }
      }
    });
    if (!error.equals("nothing")) {
      master.observe("broken", error);
    }
    master.finish(FinalApplicationStatus.SUCCEEDED, master.observations.toString());
  }
}
