package transport

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/onecopy-hpc/onecopy/transport/internal/tcplink"
)

// listen opens this rank's port. The addresses are those of its node.
func listen(config Config, plan *plan, nth, locals int) (net.Listener, uint16, []netip.Addr, error) {
	if config.Ports != (PortRange{}) && config.Ports.Len() < locals {
		return nil, 0, nil, fmt.Errorf("the port range %v has %d ports, and this node needs %d: one for each rank",
			config.Ports, config.Ports.Len(), locals)
	}
	addresses := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	only := addresses[0]
	if !plan.OneNetwork || config.Interface != "" {
		interfaces, err := tcplink.Interfaces()
		if err == nil {
			addresses, err = tcplink.Addresses(interfaces, config.Interface)
		}
		if err != nil {
			return nil, 0, nil, err
		}
		if only = (netip.Addr{}); config.Interface != "" {
			only, addresses = addresses[0], addresses[:1]
		}
	}
	if config.Ports == (PortRange{}) && plan.Secret != nil {
		likely := likelyPort(plan.Secret, int(plan.nodeOf[config.Rank]), nth, locals)
		if listener, port, err := tcplink.Listen(only, likely, 0); err == nil {
			return listener, port, addresses, nil
		}
	}
	listener, port, err := tcplink.Listen(only, config.Ports, nth)
	return listener, port, addresses, err
}

func (e *Endpoint) openMesh(config Config, secret []byte, listener net.Listener, book *directory) (err error) {
	e.mesh, err = tcplink.Open(tcplink.Config{
		Identity:      tcplink.Identity{Version: protocolVersion, Secret: secret, Rank: config.Rank, Size: config.Size},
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
