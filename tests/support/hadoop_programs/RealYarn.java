import java.io.File;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** RealYarn NODES [SETTING=VALUE...]: runs Hadoop's ResourceManager on its default ports, and NODES NodeManagers. */
public class RealYarn {
  public static void main(String[] arguments) throws Exception {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1); // threads that have started would keep the JVM running
    });
    Configuration settings = new YarnConfiguration();
    settings.set("fs.defaultFS", "file:///"); // for YARN's own state
    settings.set("yarn.minicluster.fixed.ports", "true");
    settings.set("yarn.minicluster.use-rpc", "true");
    settings.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "8192");
    settings.set("yarn.scheduler.minimum-allocation-mb", "64");
    settings.set("yarn.resourcemanager.max-completed-applications", "10000");
    settings.set("yarn.scheduler.capacity.root.queues", "default");
    settings.set("yarn.scheduler.capacity.root.default.capacity", "100");
    settings.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");
    settings.set("yarn.nodemanager.aux-services", "mapreduce_shuffle");
    settings.set("yarn.nodemanager.aux-services.mapreduce_shuffle.class", "org.apache.hadoop.mapred.ShuffleHandler");
    settings.set("yarn.nodemanager.env-whitelist", String.join(",", System.getenv().keySet()));
    settings.set("mapreduce.shuffle.port", "0");
    for (String argument : Arrays.copyOfRange(arguments, 1, arguments.length)) {
      settings.set(argument.split("=", 2)[0], argument.split("=", 2)[1]);
    }
    MiniYARNCluster cluster = new MiniYARNCluster("yarn", Integer.parseInt(arguments[0]), 1, 1);
    cluster.init(settings);
    cluster.start();
    if (cluster.waitForNodeManagersToConnect(60_000)) {
      new File("ready").createNewFile();
      Thread.currentThread().join();
    }
    System.exit(1);
  }
}
