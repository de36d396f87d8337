# mbuffer: a pipeline whose buffer fills before it drains
run() { head -c 120M /dev/zero | mbuffer -q -m 100M -s 1M -P 90 | wc -c; }
