import java.util.Map;
import java.util.Random;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Arguments: broker, topic, then IN_FLIGHT:MILLISECONDS for each step. Prints each step's records and seconds. */
public class Produce {
  public static void main(String[] args) throws Exception {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", args[0], "acks", "all", "linger.ms", 0, "batch.size", 256 * 1024, "enable.metrics.push", false);
    byte[] value = new byte[100];
    new Random().nextBytes(value);
    try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
      for (int step = 2; step < args.length; step++) {
        int inFlight = Integer.parseInt(args[step].split(":")[0]);
        long durationNanos = Long.parseLong(args[step].split(":")[1]) * 1_000_000;
        var room = new Semaphore(inFlight);
        long start = System.nanoTime();
        long count = 0;
        for (; System.nanoTime() - start < durationNanos; count++) {
          room.acquire();
          // A failed send shows in the caller's count of what the topic holds.
          producer.send(new ProducerRecord<>(args[1], 0, null, value), (stored, error) -> room.release());
        }
        room.acquire(inFlight);
        System.out.println(count + " " + (System.nanoTime() - start) / 1e9);
      }
    }
  }
}
