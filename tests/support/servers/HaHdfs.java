import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.client.BlockReportOptions;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeDescriptor;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/**
 * Arguments: NAMESERVICE HOST PORT1 PORT2. Runs the NameNodes nn1 and nn2 and one DataNode. The file `requested` names
 * the NameNode to make active, or `none`; the file `active` names it once the transition is complete.
 */
public class HaHdfs {
  public static void main(String[] arguments) throws Exception {
    String nameservice = arguments[0], host = arguments[1];
    Configuration settings = new Configuration();
    settings.set("fs.defaultFS", "hdfs://" + nameservice);
    settings.set("hadoop.tmp.dir", new File("data").getAbsolutePath());
    settings.set("dfs.nameservices", nameservice);
    settings.set("dfs.ha.namenodes." + nameservice, "nn1,nn2");
    for (int number : List.of(1, 2)) {
      String suffix = nameservice + ".nn" + number;
      settings.set("dfs.namenode.rpc-address." + suffix, host + ":" + arguments[1 + number]);
      settings.set("dfs.namenode.http-address." + suffix, "127.0.0.1:0");
      settings.set("dfs.namenode.name.dir." + suffix, new File("nn" + number).toURI().toString());
    }
    settings.set("dfs.namenode.shared.edits.dir", new File("edits").toURI().toString());
    settings.set("dfs.ha.standby.checkpoints", "false");
    settings.set("dfs.heartbeat.interval", "1");
    settings.set("dfs.namenode.datanode.registration.ip-hostname-check", "false");
    settings.set("dfs.datanode.hostname", host);
    settings.set("dfs.datanode.address", host + ":0");
    settings.set("dfs.datanode.ipc.address", "127.0.0.1:0");
    settings.set("dfs.datanode.http.address", "127.0.0.1:0");
    settings.set("dfs.replication", "1");
    DefaultMetricsSystem.setMiniClusterMode(true);
    NameNode.format(selectNameNode(settings, "nn1"));
    FileSystem local = FileSystem.getLocal(settings).getRaw();
    FileUtil.copy(new File("nn1"), local, new org.apache.hadoop.fs.Path("nn2"), false, settings);
    Map<String, NameNode> nameNodes =
        Map.of("nn1", new NameNode(selectNameNode(settings, "nn1")), "nn2", new NameNode(selectNameNode(settings, "nn2")));
    DataNode dataNode = DataNode.createDataNode(null, settings);
    for (NameNode nameNode : nameNodes.values()) {
      while (!dataNode.isDatanodeFullyStarted()
          || findDescriptor(nameNode, dataNode) == null
          || !findDescriptor(nameNode, dataNode).checkBlockReportReceived()) {
        Thread.sleep(50);
      }
    }
    StateChangeRequestInfo request = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);
    boolean isAnnounced = true;
    for (String active = "none"; ; Thread.sleep(50)) {
      // As in Hdfs.java, this undoes Docker's NAT. Before the block reports, it would break the registration.
      for (NameNode nameNode : nameNodes.values()) {
        findDescriptor(nameNode, dataNode).setIpAddr(host);
        dataNode.getDNRegistrationForBP(nameNode.getNamesystem().getBlockPoolId()).setIpAddr(host);
      }
      String requested = Files.readString(Path.of("requested"));
      if (!requested.isEmpty() && !requested.equals(active)) {
        if (nameNodes.containsKey(active)) {
          nameNodes.get(active).getRpcServer().transitionToStandby(request);
        }
        if (nameNodes.containsKey(requested)) {
          nameNodes.get(requested).getRpcServer().transitionToActive(request);
        }
        active = requested;
        isAnnounced = false;
      }
      NameNode nameNode = nameNodes.get(active);
      // A standby may have missed a block report, and Hadoop's clients then fail to read that block.
      if (!isAnnounced && nameNode != null
          && findDescriptor(nameNode, dataNode).numBlocks() < nameNode.getNamesystem().getBlocksTotal()) {
        dataNode.triggerBlockReport(new BlockReportOptions.Factory().build());
      } else if (!isAnnounced) {
        Files.writeString(Path.of("active"), active);
        isAnnounced = true;
      }
    }
  }

  private static DatanodeDescriptor findDescriptor(NameNode nameNode, DataNode dataNode) {
    return nameNode.getNamesystem().getBlockManager().getDatanodeManager().getDatanode(dataNode.getDatanodeUuid());
  }

  private static Configuration selectNameNode(Configuration settings, String id) {
    Configuration selected = new Configuration(settings);
    selected.set("dfs.ha.namenode.id", id);
    return selected;
  }
}
