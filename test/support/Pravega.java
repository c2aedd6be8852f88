import io.pravega.local.InProcPravegaCluster;
import io.pravega.segmentstore.storage.impl.bookkeeper.ZooKeeperServiceRunner;
import java.net.InetAddress;
import java.util.Arrays;
import org.apache.bookkeeper.bookie.InterleavedLedgerStorage;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.conf.ServerConfiguration;
import org.apache.bookkeeper.proto.BookieServer;

/** Arguments: the ports of the controller, the segment store, ZooKeeper and the bookie. It writes in its directory. */
public class Pravega {
  public static void main(String[] args) {
    try {
      int[] ports = Arrays.stream(args).mapToInt(Integer::parseInt).toArray();
      start(ports[0], ports[1], ports[2], ports[3]);
      System.out.println("Pravega has started");
    } catch (Throwable error) {
      error.printStackTrace();
      // The parts that did start would keep the process alive.
      Runtime.getRuntime().halt(1);
    }
  }

  static void start(int controllerPort, int storePort, int zooKeeperPort, int bookiePort) throws Exception {
    listenOnLoopbackByDefault();
    var zooKeeper = new ZooKeeperServiceRunner(zooKeeperPort, false, "", "", "");
    zooKeeper.initialize();
    zooKeeper.start();
    String zooKeeperAddress = "127.0.0.1:" + zooKeeperPort;
    startBookie(bookiePort, zooKeeperAddress);
    System.setProperty("bookkeeper.zk.connect.uri", zooKeeperAddress);

    var cluster = InProcPravegaCluster.builder()
        // Or it would start HDFS. The system properties put the log and tier 2 on the disk.
        .isInMemStorage(true)
        .zkUrl(zooKeeperAddress)
        .isInProcController(true)
        .controllerCount(1)
        .isInProcSegmentStore(true)
        .segmentStoreCount(1)
        .containerCount(1)
        .enableMetrics(false)
        .enableInfluxDB(false)
        .enablePrometheus(false)
        .enableRestServer(false)
        .enableAdminGateway(false)
        .tlsProtocolVersion(new String[] {"TLSv1.3"})
        .jksTrustFile("")
        .jksKeyFile("")
        .keyPasswordFile("")
        .keyFile("")
        .certFile("")
        .build();
    cluster.setControllerPorts(new int[] {controllerPort});
    cluster.setSegmentStorePorts(new int[] {storePort});
    cluster.start();
  }

  static void startBookie(int port, String zooKeeperAddress) throws Exception {
    var settings = new ServerConfiguration();
    settings.setMetadataServiceUri("zk://" + zooKeeperAddress + "/ledgers");
    settings.setAdvertisedAddress("127.0.0.1").setAllowLoopback(true).setBookiePort(port);
    settings.setJournalDirName("journal").setLedgerDirNames(new String[] {"ledgers"});
    settings.setLedgerStorageClass(InterleavedLedgerStorage.class.getName());
    // It syncs before it answers, and does not wait for more to sync with.
    settings.setJournalSyncData(true).setJournalFlushWhenQueueEmpty(true);
    BookKeeperAdmin.initNewCluster(settings);
    new BookieServer(settings).start();
  }

  /** The controller has no setting for its address, so this replaces what the JVM takes for "any address". */
  static void listenOnLoopbackByDefault() throws ReflectiveOperationException {
    var holder = InetAddress.class.getDeclaredField("impl");
    holder.setAccessible(true);
    Object addresses = holder.get(null);
    var any = addresses.getClass().getDeclaredField("anyLocalAddress");
    any.setAccessible(true);
    any.set(addresses, InetAddress.getLoopbackAddress());
  }
}
