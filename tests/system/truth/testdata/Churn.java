/** Churn keeps 64 MiB of arrays alive while it replaces each of them five times. */
public class Churn {
	public static void main(String[] args) {
		byte[][] live = new byte[1024][];
		for (int i = 0; i < 6 * live.length; i++) {
			live[i % live.length] = new byte[64 << 10];
		}
	}
}
