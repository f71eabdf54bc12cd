import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import weka.attributeSelection.ASEvaluation;
import weka.attributeSelection.BestFirst;
import weka.core.Attribute;
import weka.core.FastVector;
import weka.core.Instance;
import weka.core.Instances;

/**
 * Weka's side of selection.py. Arguments: a file of 0/1 bytes, row by row with the class last; the
 * row length; an evaluator; a cap in CPU seconds. Prints the CPU seconds and the subset's size, or
 * nothing once the cap is reached.
 */
public class WekaSubset {
    public static void main(String[] args) throws Exception {
        Instances data = read(Files.readAllBytes(Path.of(args[0])), Integer.parseInt(args[1]));
        ASEvaluation evaluator = ASEvaluation.forName("weka.attributeSelection." + args[2], null);
        var clock = ManagementFactory.getThreadMXBean();
        Thread search = new Thread(() -> {
            try {
                evaluator.buildEvaluator(data);
                int[] found = evaluator.postProcess(new BestFirst().search(evaluator, data));
                System.out.println(clock.getCurrentThreadCpuTime() / 1e9 + " " + found.length);
            } catch (Throwable failure) {
                failure.printStackTrace();
                System.exit(1);
            }
        });
        search.setDaemon(true);
        search.start();
        double cap = Double.parseDouble(args[3]) * 1e9;
        while (search.isAlive() && clock.getThreadCpuTime(search.getId()) < cap) {
            search.join(100);
        }
    }

    static Instances read(byte[] cells, int width) {
        FastVector levels = new FastVector(), attributes = new FastVector();
        levels.addElement("0");
        levels.addElement("1");
        for (int column = 0; column < width; column++) {
            attributes.addElement(new Attribute("c" + column, levels));
        }
        Instances data = new Instances("table", attributes, cells.length / width);
        for (int start = 0; start < cells.length; start += width) {
            double[] row = new double[width];
            for (int column = 0; column < width; column++) {
                row[column] = cells[start + column];
            }
            data.add(new Instance(1, row));
        }
        data.setClassIndex(width - 1);
        return data;
    }
}
