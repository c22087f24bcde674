import java.io.File;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.function.Predicate;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** Submits applications whose master is a shell command, or a class of this jar. */
class Submitter {
  static final Set<YarnApplicationState> FINAL_STATES =
      Set.of(YarnApplicationState.FINISHED, YarnApplicationState.FAILED, YarnApplicationState.KILLED);

  final YarnClient yarn = YarnClient.createYarnClient();
  private final LocalResource jar;

  Submitter() throws Exception {
    YarnConfiguration settings = new YarnConfiguration();
    yarn.init(settings);
    yarn.start();
    FileSystem files = FileSystem.get(settings);
    File jarFile = new File(Submitter.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    Path staged = new Path("/tmp/" + UUID.randomUUID() + ".jar");
    files.copyFromLocalFile(new Path(jarFile.toURI()), staged);
    FileStatus status = files.getFileStatus(staged);
    jar = buildResource(status.getPath(), status.getLen(), status.getModificationTime());
  }

  static LocalResource buildResource(Path path, long size, long time) {
    return LocalResource.newInstance(
        URL.fromPath(path), LocalResourceType.FILE, LocalResourceVisibility.APPLICATION, size, time);
  }

  static Map<String, LocalResource> buildMissingResource() throws Exception {
    return Map.of("missing",
        buildResource(FileSystem.get(new YarnConfiguration()).makeQualified(new Path("/missing")), 1, 1));
  }

  static ContainerLaunchContext buildLaunchContext(
      String command, Map<String, LocalResource> files, Map<String, String> env) {
    return ContainerLaunchContext.newInstance(files, env, List.of(command), null, null, null);
  }

  static String buildJavaCommand(String arguments) {
    return "{{JAVA_HOME}}/bin/java -Xmx96m " + arguments + " 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr";
  }

  ApplicationSubmissionContext createContext(String name, String command) throws Exception {
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    String classpath =
        "programs.jar<CPS>" + String.join("<CPS>", YarnConfiguration.DEFAULT_YARN_CROSS_PLATFORM_APPLICATION_CLASSPATH);
    context.setApplicationName(name);
    context.setResource(Resource.newInstance(512, 1));
    context.setMaxAppAttempts(2);
    context.setAMContainerSpec(
        buildLaunchContext(command, Map.of("programs.jar", jar), Map.of("CLASSPATH", classpath)));
    return context;
  }

  ApplicationReport await(ApplicationId id, Predicate<ApplicationReport> condition) throws Exception {
    for (int polls = 0; polls < 6000; polls++) {
      ApplicationReport report = yarn.getApplicationReport(id);
      if (condition.test(report) || FINAL_STATES.contains(report.getYarnApplicationState())) {
        return report;
      }
      Thread.sleep(100);
    }
    throw new IllegalStateException(id + " did not reach the expected state in 600 s");
  }

  ApplicationReport awaitEnd(ApplicationId id) throws Exception {
    return await(id, report -> false);
  }
}
