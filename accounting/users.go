package accounting

// nameUsers sets sample.Users to the names of all the uids that a report of the sample can show.
func (c *Collector) nameUsers(sample *Sample, scope Scope) {
	var uids []int
	for i := range sample.Processes {
		if p := &sample.Processes[i]; !p.Bystander || len(p.Holdings) > 0 {
			uids = append(uids, p.UID, p.jobUID())
		}
	}
	for _, measured := range sample.Sizes {
		uids = append(uids, measured.UID)
	}
	for _, leftover := range sample.Leftovers {
		uids = append(uids, leftover.UID)
	}
	if scope.withoutRoot {
		sample.Users = c.users.Local(uids) // getent would be measured as one of the supervisor's descendants
	} else {
		sample.Users = c.users.Names(uids)
	}
}
