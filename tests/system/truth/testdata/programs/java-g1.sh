# OpenJDK with G1: a heap that grows under garbage
prepare() { javac -d . "$here/Churn.java"; }

run() { java -XX:+UseG1GC -Xms16m -Xmx160m -cp "$INPUT" Churn; }
