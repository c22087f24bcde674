import java.io.FileOutputStream;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileDescriptorSet;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;

/** Writes the protobuf descriptors that are compiled into Hadoop's jars to the file named. */
public class Descriptors {
  static final String[] CLASSES = {
    "ipc.protobuf.RpcHeaderProtos",
    "ipc.protobuf.IpcConnectionContextProtos",
    "ipc.protobuf.ProtobufRpcEngine2Protos",
    "security.proto.SecurityProtos",
    "yarn.proto.YarnProtos",
    "yarn.proto.YarnServiceProtos",
    "yarn.proto.YarnSecurityTokenProtos",
    "yarn.proto.ApplicationClientProtocol",
    "yarn.proto.ApplicationMasterProtocol",
    "yarn.proto.ContainerManagementProtocol",
  };

  public static void main(String[] args) throws Exception {
    FileDescriptorSet.Builder set = FileDescriptorSet.newBuilder();
    for (String name : CLASSES) {
      Object file = Class.forName("org.apache.hadoop." + name).getMethod("getDescriptor").invoke(null);
      set.addFile(((FileDescriptor) file).toProto());
    }
    try (FileOutputStream out = new FileOutputStream(args[0])) {
      set.build().writeTo(out);
    }
  }
}
