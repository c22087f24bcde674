import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.KillApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.Records;

/**
 * Killed COUNT: creates COUNT killed applications. They are unmanaged, so nothing runs. It uses the protocol directly,
 * because YarnClient would sleep after each submission and each kill.
 */
public class Killed {
  public static void main(String[] arguments) throws Exception {
    ApplicationClientProtocol yarn = ClientRMProxy.createRMProxy(new YarnConfiguration(), ApplicationClientProtocol.class);
    for (int number = 0; number < Integer.parseInt(arguments[0]); number++) {
      ApplicationSubmissionContext context = Records.newRecord(ApplicationSubmissionContext.class);
      context.setApplicationId(yarn.getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId());
      context.setApplicationName("app-" + number);
      context.setUnmanagedAM(true);
      context.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
      yarn.submitApplication(SubmitApplicationRequest.newInstance(context));
      yarn.forceKillApplication(KillApplicationRequest.newInstance(context.getApplicationId()));
    }
  }
}
