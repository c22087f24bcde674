import java.util.HashSet;
import java.util.Set;
import org.apache.hadoop.yarn.api.records.*;

/** Burst COUNT PARALLELISM: runs trivial containers, and prints the seconds from submission to the final state. */
public class Burst {
  public static void main(String[] arguments) throws Exception {
    Submitter submitter = new Submitter();
    ApplicationSubmissionContext context =
        submitter.createContext("burst", Submitter.buildJavaCommand("BurstMaster " + String.join(" ", arguments)));
    long start = System.nanoTime();
    ApplicationReport report = submitter.awaitEnd(submitter.yarn.submitApplication(context));
    double seconds = (System.nanoTime() - start) / 1e9;
    if (!report.getDiagnostics().equals(arguments[0] + " succeeded")) {
      throw new IllegalStateException(report.getDiagnostics());
    }
    System.out.println(seconds);
  }
}

class BurstMaster {
  public static void main(String[] arguments) throws Exception {
    int count = Integer.parseInt(arguments[0]), parallelism = Integer.parseInt(arguments[1]);
    Master master = new Master();
    master.rmClient.registerApplicationMaster("", -1, null);
    Set<ContainerId> running = new HashSet<>();
    int requested = 0, ended = 0, succeeded = 0;
    while (ended < count) {
      for (; requested < Math.min(count, ended + parallelism); requested++) {
        master.requestContainer();
      }
      master.heartbeatUntil(() -> !master.granted.isEmpty() || !master.exitStatuses.isEmpty());
      for (var exit : master.exitStatuses.entrySet()) {
        if (running.remove(exit.getKey())) {
          ended++;
          succeeded += exit.getValue() == 0 ? 1 : 0;
        }
      }
      master.exitStatuses.clear();
      while (!master.granted.isEmpty()) {
        running.add(master.start(master.granted.remove(), "echo done 1><LOG_DIR>/stdout").getId());
      }
    }
    master.finish(FinalApplicationStatus.SUCCEEDED, succeeded + " succeeded");
  }
}
