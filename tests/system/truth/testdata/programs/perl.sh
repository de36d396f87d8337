# Perl: a hash of many small strings
run() { perl -e '$table{$_} = "x" x 500 for 1 .. 150000; keys %table == 150000 or die'; }
