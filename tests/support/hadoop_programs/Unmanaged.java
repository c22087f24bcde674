import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;

/** Acts as an unmanaged master, runs one container, and prints that container's exit status. */
public class Unmanaged {
  public static void main(String[] arguments) throws Exception {
    Submitter submitter = new Submitter();
    ApplicationSubmissionContext context = submitter.createContext("unmanaged", "unused");
    context.setUnmanagedAM(true);
    ApplicationId id = submitter.yarn.submitApplication(context);
    submitter.await(id, report -> report.getAMRMToken() != null);
    UserGroupInformation.getCurrentUser().addToken(submitter.yarn.getAMRMToken(id));
    Master master = new Master();
    master.rmClient.registerApplicationMaster("", -1, null);
    System.out.println(master.awaitExitStatus(master.start(master.allocateContainer(), "exit 5")));
    master.finish(FinalApplicationStatus.SUCCEEDED, "");
  }
}
