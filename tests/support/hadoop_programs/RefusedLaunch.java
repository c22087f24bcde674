import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** RefusedLaunch QUEUE: submits a master whose launches are all rejected, and exits without waiting for it. */
public class RefusedLaunch {
  public static void main(String[] arguments) throws Exception {
    Submitter submitter = new Submitter();
    ApplicationSubmissionContext context =
        submitter.createContext("refused", Submitter.buildJavaCommand("RefusedLaunchMaster"));
    context.setQueue(arguments[0]);
    submitter.yarn.submitApplication(context);
  }
}

/** Like Spark's master, it logs each rejected launch and requests another container. */
class RefusedLaunchMaster {
  public static void main(String[] arguments) throws Exception {
    Master master = new Master();
    master.rmClient.registerApplicationMaster("", -1, null);
    for (int launches = 0; launches < 200; launches++) {
      Container container = master.allocateContainer();
      ContainerLaunchContext launch = Submitter.buildLaunchContext("true", Map.of(), Map.of());
      launch.setServiceData(Map.of("unknown_shuffle", ByteBuffer.allocate(0)));
      try {
        master.nmClient.startContainer(container, launch);
      } catch (YarnException error) {
        error.printStackTrace();
        master.rmClient.releaseAssignedContainer(container.getId());
        Thread.sleep(500);
      }
    }
  }
}
