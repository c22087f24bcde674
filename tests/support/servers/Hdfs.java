import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeManager;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** A NameNode at HOST PORT and one DataNode. MiniDFSCluster would advertise 127.0.0.1, which pods cannot reach. */
public class Hdfs {
  public static void main(String[] arguments) throws Exception {
    String host = arguments[0];
    Configuration settings = new Configuration();
    settings.set("fs.defaultFS", "hdfs://" + host + ":" + arguments[1]);
    settings.set("hadoop.tmp.dir", new File("data").getAbsolutePath());
    settings.set("dfs.namenode.datanode.registration.ip-hostname-check", "false");
    settings.set("dfs.namenode.http-address", "127.0.0.1:0");
    settings.set("dfs.datanode.hostname", host);
    settings.set("dfs.datanode.address", host + ":0");
    settings.set("dfs.datanode.ipc.address", "127.0.0.1:0");
    settings.set("dfs.datanode.http.address", "127.0.0.1:0");
    settings.set("dfs.replication", "1");
    settings.set("dfs.blocksize", "1m");
    DefaultMetricsSystem.setMiniClusterMode(true);
    NameNode.format(settings);
    NameNode node = new NameNode(settings);
    DataNode data = DataNode.createDataNode(null, settings);
    DatanodeManager nodes = node.getNamesystem().getBlockManager().getDatanodeManager();
    while (!data.isDatanodeFullyStarted() || !nodes.getDatanode(data.getDatanodeUuid()).checkBlockReportReceived()) {
      Thread.sleep(50);
    }
    // The NameNode advertises the source address of the DataNode's connection, which Docker's NAT has rewritten. It
    // resets the address each time the DataNode registers, so this loop keeps correcting it.
    while (true) {
      nodes.getDatanode(data.getDatanodeUuid()).setIpAddr(host);
      data.getDNRegistrationForBP(node.getNamesystem().getBlockPoolId()).setIpAddr(host);
      new File("ready").createNewFile();
      Thread.sleep(500);
    }
  }
}
