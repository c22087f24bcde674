/** Origins CLASS RESOURCE: prints where each comes from, and whether the JVM's options name a class-data archive. */
public class Origins {
  public static void main(String[] arguments) throws Exception {
    System.out.println(Class.forName(arguments[0]).getProtectionDomain().getCodeSource().getLocation());
    System.out.println(ClassLoader.getSystemResource(arguments[1]));
    System.out.println(java.lang.management.ManagementFactory.getRuntimeMXBean().getInputArguments().stream()
        .anyMatch(option -> option.contains("SharedArchiveFile")));
  }
}
