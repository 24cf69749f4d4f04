import java.util.ArrayList;
import java.util.Scanner;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Reads lines of "WORK COUNT", and answers each with the nanoseconds that a task took. */
public class JdkPool {
    static long burst(ExecutorService pool, int count) throws Exception {
        var futures = new ArrayList<Future<Integer>>();
        for (int i = 0; i < count; i++) {
            int value = i;
            futures.add(pool.submit(() -> value));
        }
        long total = 0;
        for (var future : futures) total += future.get();
        return total;
    }

    static long roundTrips(ExecutorService pool, int count) throws Exception {
        long total = 0;
        for (int i = 0; i < count; i++) {
            int value = i;
            total += pool.submit(() -> value).get();
        }
        return total;
    }

    public static void main(String[] args) throws Exception {
        var pool = Executors.newFixedThreadPool(Integer.parseInt(args[0]));
        try (var requests = new Scanner(System.in)) {
            while (requests.hasNext()) {
                String work = requests.next();
                int count = requests.nextInt();
                long start = System.nanoTime();
                long total = work.equals("burst") ? burst(pool, count) : roundTrips(pool, count);
                long elapsed = System.nanoTime() - start;
                if (total != (long) count * (count - 1) / 2) throw new AssertionError(total);
                System.out.println((double) elapsed / count);
            }
        } finally {
            pool.shutdown();
        }
    }
}
