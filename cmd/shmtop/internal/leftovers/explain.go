package leftovers

import "slices"

// sizes has the bytes of some objects. A file with several names counts once.
type sizes map[objectID]int64

func (s sizes) sum() (total int64) {
	for _, bytes := range s {
		total += bytes
	}
	return total
}

// groupByDirectory divides objects into groups that each have one creator. If the user has no process outside the job,
// a directory that was created during the run is one group, so that its small files count. Any other object is a group
// by itself.
func groupByDirectory(objects []object, alone bool) []sizes {
	var groups []sizes
	directories, seen := map[string]sizes{}, map[objectID]bool{}
	for _, o := range objects {
		if seen[o.id] {
			continue
		}
		seen[o.id] = true
		group := directories[o.newDirectory]
		if group == nil {
			group = sizes{}
			groups = append(groups, group)
		}
		if alone && o.newDirectory != "" {
			directories[o.newDirectory] = group
		}
		group[o.id] = o.Bytes
	}
	return groups
}

// explain returns the objects that must be the job's, given that it has left a certain number of bytes: those of the
// groups without which the rest would not reach that figure. If the groups cannot add up to the figure, the job has left
// memory elsewhere, and the figure proves nothing about them.
func explain(groups []sizes, left int64) map[objectID]bool {
	groups = slices.DeleteFunc(slices.Clone(groups), func(group sizes) bool { return group.sum() > left+tolerance })
	var total int64
	for _, group := range groups {
		total += group.sum()
	}
	needed := map[objectID]bool{}
	var neededBytes, smallBytes int64
	for _, group := range groups {
		bytes := group.sum()
		switch {
		case bytes <= tolerance:
			smallBytes += bytes
		case total-bytes < left-tolerance:
			neededBytes += bytes
			for id := range group {
				needed[id] = true
			}
		}
	}
	if neededBytes > left+tolerance || neededBytes+smallBytes < left-tolerance {
		return nil
	}
	return needed
}
