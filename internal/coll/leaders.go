package coll

// leaders are the ranks that run the logarithmic part of a collective. Each leads a team, which is its node. If there
// is only one node, every rank is a team of its own.
type leaders struct {
	layout     *layout
	size, self int // the number of teams, and this rank's team
}

func (l *layout) leaders() leaders {
	if l.nodes() == 1 {
		return leaders{l, l.size(), l.self}
	}
	return leaders{l, l.nodes(), l.nodeAt(l.self)}
}

// positionsOf returns the positions of the ranks in a span of teams.
func (g leaders) positionsOf(teams span) span {
	if g.layout.nodes() == 1 {
		return teams
	}
	return g.layout.positionsOf(teams)
}

// rank returns the rank of a team's leader. Team numbers wrap around.
func (g leaders) rank(team int) int {
	team = (team + g.size) % g.size
	return g.layout.rank(g.positionsOf(span{team, team + 1}).lo)
}

// teamTree returns the shape of a tree over this rank's team, with the leader as its root.
func (g leaders) teamTree(f fan) treeShape {
	team := g.positionsOf(span{g.self, g.self + 1})
	return treeShape{g.layout, team, team.lo, f}
}

// run returns the positions of count teams from first on. They are two spans if the team numbers wrap around, and
// otherwise one. The spans are appended to room, which can be on the caller's stack.
func (g leaders) run(first, count int, room []span) []span {
	first %= g.size
	room = append(room, g.positionsOf(span{first, min(first+count, g.size)}))
	if first+count > g.size {
		room = append(room, g.positionsOf(span{0, first + count - g.size}))
	}
	return room
}
