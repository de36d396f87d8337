package transport

import (
	"net"
	"net/netip"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/tcplink"
)

// listen opens this rank's port. The addresses are those of its node.
func listen(config Config, plan *plan, nth, locals int) (net.Listener, uint16, []netip.Addr, error) {
	return tcpconn.Listen(tcpconn.ListenConfig{
		Interface: config.Interface, LoopbackOnly: plan.OneNetwork, Ports: config.Ports, LocalRank: nth, LocalSize: locals,
		Preferred: likelyPort(plan.Secret, int(plan.nodeOf[config.Rank]), nth, locals),
	})
}

func (e *Endpoint) openMesh(config Config, secret []byte, listener net.Listener, book *directory) (err error) {
	e.mesh, err = tcplink.Open(tcplink.Config{
		Identity:      tcpconn.Identity{Version: protocolVersion, Secret: secret, Rank: config.Rank, Size: config.Size},
		Listener:      listener,
		Machine:       e.machine,
		Owner:         meshOwner{e},
		Peers:         e.peers,
		Timeout:       config.PeerTimeout,
		RoundInterval: e.roundInterval(),
		Route: func(peer int) (int, []netip.AddrPort) {
			var routes []netip.AddrPort
			for _, address := range book.Nodes[e.Node(peer)].Addresses {
				routes = append(routes, netip.AddrPortFrom(address, book.Ports[peer]))
			}
			return e.Node(peer), routes
		},
	})
	if err != nil {
		return err
	}
	err = e.alarm.watchSockets(e.mesh.Descriptor())
	e.mesh.Start()
	return err
}

// meshOwner is the endpoint as its mesh sees it.
type meshOwner struct{ e *Endpoint }

func (o meshOwner) Lock()             { o.e.lock() }
func (o meshOwner) Unlock()           { o.e.unlock() }
func (o meshOwner) Stir()             { o.e.node.Kick() }
func (o meshOwner) TimedOut(peer int) { o.e.checkAround(peer) }
