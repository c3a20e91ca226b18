import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Takes turns on a Curator mutex and marks them in a journal. Arguments: servers, key, journal, stop file. */
public class Rival {
    public static void main(String[] args) throws Exception {
        Path journal = Path.of(args[2]);
        Path stop = Path.of(args[3]);
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(100))) {
            client.start();
            InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
            while (!Files.exists(stop)) {
                mutex.acquire();
                Files.writeString(journal, "start curator\n", StandardOpenOption.APPEND);
                Thread.sleep(30);
                Files.writeString(journal, "end curator\n", StandardOpenOption.APPEND);
                mutex.release();
            }
        }
    }
}
