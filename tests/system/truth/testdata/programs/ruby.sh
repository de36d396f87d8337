# Ruby: a forked child changes half of its parent's strings
run() {
	ruby --disable-gems - <<-'RUBY'
		strings = Array.new(20_000) { "x" * 4000 }
		Process.wait(fork { strings.first(10_000).each { |s| s.setbyte(0, 0) } })
		exit $?.success?
	RUBY
}
