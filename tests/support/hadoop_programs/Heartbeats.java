import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** Heartbeats MASTERS CALLS MILLIS: for each line of input, every unmanaged master makes CALLS allocate calls. */
public class Heartbeats {
  public static void main(String[] arguments) throws Exception {
    int calls = Integer.parseInt(arguments[1]), millis = Integer.parseInt(arguments[2]);
    Submitter submitter = new Submitter();
    ExecutorService threads = Executors.newCachedThreadPool();
    List<Callable<Void>> round = new ArrayList<>();
    for (int number = Integer.parseInt(arguments[0]); number > 0; number--) {
      AMRMClient<?> master = register(submitter);
      round.add(() -> {
        for (int call = 0; call < calls; call++) {
          Thread.sleep((long) (2 * millis * Math.random())); // jitter, so that the calls do not coincide
          master.allocate(0.5f);
        }
        return null;
      });
    }
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    while (input.readLine() != null) {
      for (Future<Void> result : threads.invokeAll(round)) {
        result.get();
      }
      System.out.println("done");
    }
    System.exit(0);
  }

  private static AMRMClient<?> register(Submitter submitter) throws Exception {
    ApplicationSubmissionContext context = submitter.createContext("heartbeats", "unused");
    context.setUnmanagedAM(true);
    ApplicationId id = submitter.yarn.submitApplication(context);
    submitter.await(id, report -> report.getAMRMToken() != null);
    // Hadoop shares connections by user, so a separate user gives each master its own connection.
    UserGroupInformation user = UserGroupInformation.createRemoteUser(id.toString());
    user.addToken(submitter.yarn.getAMRMToken(id));
    return user.doAs((PrivilegedExceptionAction<AMRMClient<?>>) () -> {
      AMRMClient<?> client = AMRMClient.createAMRMClient();
      client.init(new YarnConfiguration());
      client.start();
      client.registerApplicationMaster("", -1, null);
      return client;
    });
  }
}
