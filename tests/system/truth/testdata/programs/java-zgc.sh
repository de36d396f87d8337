# OpenJDK with ZGC: a heap in a memfd that is mapped three times
prepare() { javac -d . "$here/Churn.java"; }

run() { java -XX:+UseZGC -Xms16m -Xmx160m -cp "$INPUT" Churn; }
