import io.pravega.client.BatchClientFactory;
import io.pravega.client.ClientConfig;
import io.pravega.client.EventStreamClientFactory;
import io.pravega.client.admin.StreamManager;
import io.pravega.client.stream.EventWriterConfig;
import io.pravega.client.stream.ScalingPolicy;
import io.pravega.client.stream.Stream;
import io.pravega.client.stream.StreamConfiguration;
import io.pravega.client.stream.StreamCut;
import io.pravega.client.stream.impl.ByteBufferSerializer;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.Random;
import java.util.concurrent.Semaphore;

/**
 * Arguments: the controller, then STREAM:SIZE:COUNT:IN_FLIGHT for each load. It writes them all, and then reads them
 * all. For each it prints the seconds of writing and of reading, and the events, bytes and sum of last bytes read.
 */
public class Events {
  static final String SCOPE = "bench";
  static final int VALUES = 16;

  public static void main(String[] args) {
    try {
      var client = ClientConfig.builder().controllerURI(URI.create(args[0])).build();
      var manager = StreamManager.create(client);
      manager.createScope(SCOPE);
      var writers = EventStreamClientFactory.withScope(SCOPE, client);
      double[] writeSeconds = new double[args.length];
      for (int index = 1; index < args.length; index++) {
        String[] load = args[index].split(":");
        manager.createStream(SCOPE, load[0], StreamConfiguration.builder().scalingPolicy(ScalingPolicy.fixed(1)).build());
        writeSeconds[index] =
            write(writers, load[0], Integer.parseInt(load[1]), Integer.parseInt(load[2]), Integer.parseInt(load[3]));
      }
      var readers = BatchClientFactory.withScope(SCOPE, client);
      for (int index = 1; index < args.length; index++)
        System.out.println(writeSeconds[index] + " " + read(readers, args[index].split(":")[0]));
      System.exit(0);
    } catch (Throwable error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  static double write(EventStreamClientFactory writers, String stream, int size, int count, int inFlight)
      throws InterruptedException {
    byte[][] values = new byte[VALUES][size];
    for (int index = 0; index < VALUES; index++) {
      new Random().nextBytes(values[index]);
      values[index][size - 1] = (byte) index;
    }
    try (var writer = writers.createEventWriter(stream, new ByteBufferSerializer(), EventWriterConfig.builder().build())) {
      var room = new Semaphore(inFlight);
      long start = System.nanoTime();
      for (int sent = 0; sent < count; sent++) {
        room.acquire();
        // A failed write shows in the caller's check of what was read.
        writer.writeEvent("key", ByteBuffer.wrap(values[sent % VALUES])).whenComplete((done, error) -> room.release());
      }
      room.acquire(inFlight);
      return (System.nanoTime() - start) / 1e9;
    }
  }

  /** The batch client is Pravega's way to read history, without the coordination of a reader group. */
  static String read(BatchClientFactory readers, String stream) {
    long start = System.nanoTime();
    long count = 0, bytes = 0, sum = 0;
    var segments = readers.getSegments(Stream.of(SCOPE, stream), StreamCut.UNBOUNDED, StreamCut.UNBOUNDED).getIterator();
    while (segments.hasNext()) {
      try (var events = readers.readSegment(segments.next(), new ByteBufferSerializer())) {
        for (; events.hasNext(); count++) {
          ByteBuffer event = events.next();
          bytes += event.remaining();
          sum += event.get(event.limit() - 1);
        }
      }
    }
    return (System.nanoTime() - start) / 1e9 + " " + count + " " + bytes + " " + sum;
  }
}
