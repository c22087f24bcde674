import java.util.*;
import java.util.concurrent.*;
import java.util.regex.*;
import org.apache.hadoop.yarn.api.protocolrecords.UpdateApplicationTimeoutsRequest;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.util.Times;

/**
 * Runs applications through their life cycles with Hadoop's client, and prints its observations as NAME=VALUE lines.
 */
public class Scenarios {
  interface Step {
    void run() throws Exception;
  }

  private static final Map<String, Object> observed = new ConcurrentSkipListMap<>();
  private static Submitter submitter;
  private static YarnClient yarn;

  static String catchErrorName(Step step) {
    try {
      step.run();
      return "nothing";
    } catch (Exception error) {
      error.printStackTrace();
      return error.getClass().getName();
    }
  }

  private static ApplicationSubmissionContext createScenario(String script) throws Exception {
    return submitter.createContext(script, Submitter.buildJavaCommand("ScenarioMaster " + script));
  }

  /** Waits for the application to end, and records its final state and those of its attempts. */
  private static ApplicationReport recordOutcome(ApplicationId id) throws Exception {
    ApplicationReport report = submitter.awaitEnd(id);
    String name = report.getName();
    System.err.println(name + ": " + report.getDiagnostics());
    observed.put(name, report.getYarnApplicationState() + "/" + report.getFinalApplicationStatus());
    // An attempt stays FINISHING until its unregistered master has exited.
    List<String> attempts = List.of();
    for (int polls = 0; polls < 300 && (polls == 0 || attempts.contains("FINISHING")); polls++) {
      Thread.sleep(polls == 0 ? 0 : 100);
      attempts = yarn.getApplicationAttempts(id).stream()
          .sorted(Comparator.comparing(ApplicationAttemptReport::getApplicationAttemptId))
          .map(attempt -> attempt.getYarnApplicationAttemptState().name())
          .toList();
    }
    observed.put(name + ".attempts", attempts);
    Matcher exit = Pattern.compile("exitCode: (-?\\d+)").matcher(report.getDiagnostics());
    if (exit.find()) {
      observed.put(name + ".exit", exit.group(1));
    }
    Matcher observation = Pattern.compile("<(\\w+)=(.*?)>").matcher(report.getDiagnostics());
    while (observation.find()) {
      observed.put(name + "." + observation.group(1), observation.group(2));
    }
    return report;
  }

  private static ApplicationReport run(ApplicationSubmissionContext context) throws Exception {
    return recordOutcome(yarn.submitApplication(context));
  }

  private static void testContainers() throws Exception {
    ApplicationSubmissionContext context = createScenario("containers");
    context.setApplicationType("Scenario");
    context.setApplicationTags(Set.of("Nightly"));
    ApplicationReport report = run(context);
    ApplicationId id = report.getApplicationId();
    observed.put("report.type", report.getApplicationType());
    observed.put("report.tags", report.getApplicationTags());
    observed.put("report.progress", report.getProgress());
    observed.put("report.id", id.equals(context.getApplicationId()));
    observed.put("report.times", 0 < report.getStartTime() && report.getStartTime() <= report.getFinishTime());
    observed.put("report.listed",
        yarn.getApplications(Set.of("Scenario")).stream().map(ApplicationReport::getName).toList());
    observed.put("ended.kill", catchErrorName(() -> yarn.killApplication(id)));
    observed.put("ended.resubmit", catchErrorName(() -> yarn.submitApplication(context)));
    observed.put("ended.state", yarn.getApplicationReport(id).getYarnApplicationState());
  }

  private static void testKeptContainers() throws Exception {
    ApplicationSubmissionContext context = createScenario("keeps");
    context.setKeepContainersAcrossApplicationAttempts(true);
    run(context);
  }

  private static void testMissingFile() throws Exception {
    ApplicationSubmissionContext context = submitter.createContext("missingFile", "true");
    context.getAMContainerSpec().setLocalResources(Submitter.buildMissingResource());
    context.setMaxAppAttempts(1);
    run(context);
  }

  private static void testLifetime() throws Exception {
    ApplicationSubmissionContext context = submitter.createContext("lifetime", "sleep 600");
    context.setApplicationTimeouts(Map.of(ApplicationTimeoutType.LIFETIME, 3L));
    run(context);
  }

  private static void testKillBeforeRegistration() throws Exception {
    ApplicationId id = yarn.submitApplication(submitter.createContext("killedUnregistered", "sleep 600"));
    ApplicationReport report = submitter.await(id, current -> current.getLaunchTime() > 0);
    observed.put("killedUnregistered.before",
        report.getYarnApplicationState() + "/" + report.getFinalApplicationStatus());
    yarn.killApplication(id);
    recordOutcome(id);
  }

  private static boolean isRunning(ApplicationReport report, int attempt) {
    return report.getRpcPort() == 1000 + attempt && report.getYarnApplicationState() == YarnApplicationState.RUNNING;
  }

  private static void testFailThenKill() throws Exception {
    ApplicationId id = yarn.submitApplication(createScenario("waits"));
    ApplicationReport report = submitter.await(id, current -> isRunning(current, 1));
    ApplicationAttemptId first = report.getCurrentApplicationAttemptId();
    observed.put("waits.before", report.getYarnApplicationState() + "/" + report.getFinalApplicationStatus());
    observed.put("waits.host", report.getHost());
    observed.put("waits.attempt", yarn.getApplicationAttemptReport(first).getYarnApplicationAttemptState());
    observed.put("waits.containers",
        yarn.getContainers(first).stream().map(ContainerReport::getContainerState).toList());
    ApplicationAttemptId ninth = ApplicationAttemptId.newInstance(id, 9);
    observed.put("waits.unknownAttempt", catchErrorName(() -> yarn.getApplicationAttemptReport(ninth)));
    observed.put("waits.unknownContainer",
        catchErrorName(() -> yarn.getContainerReport(ContainerId.newContainerId(first, 99))));
    var later = Map.of(ApplicationTimeoutType.LIFETIME, Times.formatISO8601(System.currentTimeMillis() + 3_600_000));
    var update = UpdateApplicationTimeoutsRequest.newInstance(id, later);
    observed.put("waits.newLifetime", catchErrorName(() -> yarn.updateApplicationTimeouts(update)));
    yarn.failApplicationAttempt(first);
    observed.put("waits.second", submitter.await(id, current -> isRunning(current, 2)).getYarnApplicationState());
    yarn.killApplication(id);
    recordOutcome(id);
  }

  private static void testInvalidRequests() throws Exception {
    ApplicationId unknown = ApplicationId.newInstance(1, 1);
    observed.put("unknown.report", catchErrorName(() -> yarn.getApplicationReport(unknown)));
    observed.put("unknown.kill", catchErrorName(() -> yarn.killApplication(unknown)));
    observed.put("unknown.attempts", catchErrorName(() -> yarn.getApplicationAttempts(unknown)));
    ApplicationSubmissionContext huge = submitter.createContext("huge", "true");
    huge.setResource(Resource.newInstance(1 << 30, 1));
    observed.put("huge", catchErrorName(() -> yarn.submitApplication(huge)));
  }

  /** The calls that DistributedShell's client makes before it submits. */
  private static void testClusterQueries() throws Exception {
    observed.put("cluster.hasNodes", yarn.getYarnClusterMetrics().getNumNodeManagers() > 0);
    observed.put("cluster.hasRunningNodes", !yarn.getNodeReports(NodeState.RUNNING).isEmpty());
    observed.put("cluster.queue", yarn.getQueueInfo("default").getQueueState());
    observed.put("cluster.acls", catchErrorName(yarn::getQueueAclsInfo));
    observed.put("cluster.profiles", catchErrorName(yarn::getResourceProfiles));
    observed.put("cluster.types",
        yarn.getResourceTypeInfo().stream().map(ResourceTypeInfo::getName).sorted().toList());
  }

  public static void main(String[] arguments) throws Exception {
    submitter = new Submitter();
    yarn = submitter.yarn;
    List<Step> steps = List.of(
        Scenarios::testContainers,
        Scenarios::testKeptContainers,
        Scenarios::testFailThenKill,
        () -> run(createScenario("givesUp")),
        () -> run(submitter.createContext("crashes", "exit 3")),
        () -> run(submitter.createContext("neverRegisters", "exit 0")),
        Scenarios::testMissingFile,
        Scenarios::testLifetime,
        Scenarios::testKillBeforeRegistration,
        Scenarios::testInvalidRequests,
        Scenarios::testClusterQueries);
    ExecutorService threads = Executors.newFixedThreadPool(4);
    for (int index = 0; index < steps.size(); index++) {
      int number = index;
      threads.submit(() -> {
        String error = catchErrorName(steps.get(number));
        if (!error.equals("nothing")) {
          observed.put("broken." + number, error);
        }
      });
    }
    threads.shutdown();
    if (!threads.awaitTermination(360, TimeUnit.SECONDS)) {
      observed.put("broken", "timed out after 360 s");
    }
    observed.forEach((name, value) -> System.out.println(name + "=" + value));
    System.exit(0);
  }
}
