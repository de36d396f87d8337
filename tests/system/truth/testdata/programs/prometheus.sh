# Prometheus, a Go server: it scrapes 15,000 series
prepare() {
	seq -f "series{id=\"%g\",padding=\"$(printf %0300d 0)\"} 1" 15000 >metrics
	echo '{global: {scrape_interval: 1s}, scrape_configs: [{job_name: a, static_configs: [{targets: ["127.0.0.1:9100"]}]}]}' >config.yml
}

scraped() { busybox wget -qO- http://127.0.0.1:9090/metrics | grep -E '^prometheus_tsdb_head_series 15[0-9]{3}$'; }

run() {
	busybox httpd -f -p 127.0.0.1:9100 -h "$INPUT" &
	local target=$!
	prometheus --config.file "$INPUT/config.yml" --storage.tsdb.path data --web.listen-address 127.0.0.1:9090 --log.level warn \
		--scrape.discovery-reload-interval 100ms &
	await scraped
	kill $target $!
	wait $!
}
