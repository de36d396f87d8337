package report

// MarkStale notes nodes whose measurement stopped before the job ended.
func (r *Report) MarkStale(nodes []string) {
	r.AddLargeGap("the record of " + abridge(nodes) + " is stale: the node or its recorder stopped before the job ended")
}
