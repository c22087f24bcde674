import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.function.BooleanSupplier;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** The base of the test masters: Hadoop's clients, and the grants and exit statuses from allocate responses. */
class Master {
  private static final int HEARTBEAT_MILLIS = 20;

  final AMRMClient<ContainerRequest> rmClient = AMRMClient.createAMRMClient();
  final NMClient nmClient = NMClient.createNMClient();
  final Queue<Container> granted = new ArrayDeque<>();
  final Map<ContainerId, Integer> exitStatuses = new HashMap<>();
  private final Queue<ContainerRequest> asks = new ArrayDeque<>();

  Master() {
    YarnConfiguration settings = new YarnConfiguration();
    rmClient.init(settings);
    rmClient.start();
    nmClient.init(settings);
    nmClient.start();
  }

  void requestContainer() {
    ContainerRequest ask = new ContainerRequest(Resource.newInstance(128, 1), null, null, Priority.newInstance(1));
    asks.add(ask);
    rmClient.addContainerRequest(ask);
  }

  void heartbeatUntil(BooleanSupplier condition) throws Exception {
    for (int heartbeats = 0; !condition.getAsBoolean(); heartbeats++) {
      if (heartbeats * HEARTBEAT_MILLIS > 200_000) {
        throw new IllegalStateException("the condition was still false after 200 s");
      }
      Thread.sleep(heartbeats == 0 ? 0 : HEARTBEAT_MILLIS);
      AllocateResponse response = rmClient.allocate(0.5f);
      for (Container container : response.getAllocatedContainers()) {
        if (asks.isEmpty()) { // a surplus grant: the request's count was sent before an earlier grant arrived
          rmClient.releaseAssignedContainer(container.getId());
        } else {
          rmClient.removeContainerRequest(asks.remove());
          granted.add(container);
        }
      }
      response.getCompletedContainersStatuses()
          .forEach(status -> exitStatuses.put(status.getContainerId(), status.getExitStatus()));
    }
  }

  Container allocateContainer() throws Exception {
    requestContainer();
    heartbeatUntil(() -> !granted.isEmpty());
    return granted.remove();
  }

  Container start(Container container, String command) throws Exception {
    nmClient.startContainer(container, Submitter.buildLaunchContext(command, Map.of(), Map.of()));
    return container;
  }

  int awaitExitStatus(Container container) throws Exception {
    heartbeatUntil(() -> exitStatuses.containsKey(container.getId()));
    return exitStatuses.get(container.getId());
  }

  void finish(FinalApplicationStatus status, String diagnostics) throws Exception {
    rmClient.unregisterApplicationMaster(status, diagnostics, null);
    System.exit(0);
  }
}
