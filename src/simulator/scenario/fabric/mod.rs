//! The keys of `[fabric]`, with every default filled in. Each module here owns the keys of one mechanism.

mod balancing;
mod bgp;
mod buffer;
mod classes;
mod congestion;
mod credit;
mod ecn;
mod framing;
pub(crate) mod hosts;
mod ingress;
mod kind;
pub(crate) mod layer2;
mod multipath;
pub(crate) mod pfc;
pub(super) mod port_override;
pub(super) mod presets;
mod queue_pair;
pub(super) mod rules;
pub(super) mod shaper;
mod sharp;
mod subnet_manager;
mod telemetry;
mod trim;
pub(crate) mod uet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use buffer::BufferMode;
pub(crate) use classes::{ReplyQueue, Trust};
#[cfg(feature = "cli")]
pub(crate) use ecn::ROCE_MARKING;
pub(crate) use kind::Kind;
pub(crate) use layer2::Switching;
pub(crate) use queue_pair::Recovery;
pub(crate) use trim::{Trim, TrimVictim};

pub(crate) use crate::shared::congestion::CongestionControl;
use crate::shared::congestion::Controllers;
use crate::shared::headroom::Chip;
use crate::shared::keys::choices;
use crate::shared::routing::tables::Engine;
use crate::shared::transport::ib::{Framing, Service};
use crate::shared::transport::uet::Mode;
use crate::shared::units::{Bytes, Span};
use crate::simulator::balancing::Balancers;
pub(crate) use crate::simulator::balancing::{HostEntropy, LoadBalancing, SwitchChoice};
use crate::simulator::ingress::Features;
pub(crate) use crate::simulator::values::Placement;
use crate::simulator::values::{Auto, Maybe};

choices!(FlowControl {
    None,
    Pfc,
    Pause,
    Credit
});
choices!(Forwarding {
    CutThrough,
    StoreAndForward
});

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fabric {
    /// The preset that gives every other key its default. Default: `roce`.
    pub kind: Kind,
    /// The payload of a full packet.
    pub mtu: Bytes,
    /// How a link holds its sender back: not at all, by PFC for each class, by PAUSE for the whole port, or by credits.
    /// Default: `pfc` on RoCE without trimming, `credit` on InfiniBand, and `none` elsewhere.
    pub flow_control: FlowControl,
    /// The algorithm that sets each sender's rate or window.
    pub congestion_control: CongestionControl,
    /// How flows are spread over equal paths. It is shorthand for `host_entropy` and `switch_choice`.
    /// Default: `ecmp`; `spray` on Ultra Ethernet; on InfiniBand, `adaptive` on generated trees and `static` elsewhere.
    pub load_balancing: LoadBalancing,
    /// How a host varies the entropy that switches hash, from packet to packet. Default: as `load_balancing` says.
    pub host_entropy: HostEntropy,
    /// How a switch picks among equal paths. Default: as `load_balancing` says.
    pub switch_choice: SwitchChoice,
    /// The routing engine that fills the forwarding tables, under `load_balancing = "static"`.
    pub routing: Engine,
    /// Whether switches route, bridge, or bridge within racks only.
    pub switching: Switching,
    /// The version of RoCE: 1 has no IP header, and 2 runs over UDP.
    pub roce_version: u8,
    /// The largest IP packet that links carry; `auto` is whatever `mtu` needs.
    pub ip_mtu: Auto<Bytes>,
    /// What a sender transmits again after a loss.
    /// Default: `go-back-n`; `selective` on Ultra Ethernet, TCP and iWARP, and on RoCE with trimming, `reps`, `bitmap` or `mixed`.
    pub recovery: Recovery,
    /// The number of data packets that one ACK covers.
    /// Default: 4; 2 on TCP and iWARP; 1 on RoCE under selective recovery or a controller that reads ACKs.
    pub ack_every: u32,
    /// Whether a switch passes a packet on once it has the header, or waits for the tail.
    pub forwarding: Forwarding,
    /// The fixed delay of PHY and FEC on each link, added to propagation.
    pub phy_latency: Span,
    /// The fixed delay of each switch's pipeline.
    pub switch_latency: Span,
    /// The fixed delay of the sending and the receiving NIC together.
    pub nic_latency: Span,
    /// The time from a link's going down or up until routes follow. `auto` simulates BGP's withdrawals, or on InfiniBand
    /// the subnet manager's sweep. Default: `auto`; 1 ms on Ethernet that bridges or has static tables.
    pub reconvergence: Auto<Span>,
    /// Whether a switch hashes flows over its next hops in proportion to the capacity that is left beyond each.
    pub weighted_ecmp: bool,
    /// Whether the switches can add up the data of an all-reduce, as with NVIDIA's SHARP.
    pub sharp: bool,
    /// The most SHARP trees through one switch. A group of ranks takes one for each NIC port of a server.
    pub sharp_trees: u32,
    /// A real switch chip, from which the buffer's size and the PFC headroom take their defaults.
    pub chip: Maybe<Chip>,
    /// The ports at which a packet that does not fit is cut to its header.
    /// Default: `true` on Ultra Ethernet without flow control, and `false` elsewhere.
    pub trimming: Placement,
    /// The ports that have link-level retry. A link uses it if both of its ends have it.
    pub link_retry: Placement,
    /// The ports that have credit-based flow control. A link uses it if both of its ends have it.
    /// Default: `true` if `flow_control` is `credit`, and `false` otherwise.
    pub credits: Placement,
    /// The sizes of packets on the wire, with preamble, gap and checksums.
    pub framing: Framing,
    /// The packet memory of each switch.
    pub buffer: buffer::Settings,
    /// The thresholds at which a switch pauses and resumes a lossless input.
    pub pfc: pfc::Settings,
    /// Credit-based flow control on links.
    pub credit: credit::Settings,
    /// Packet trimming in switches.
    pub trim: Trim,
    /// The thresholds at which switches mark packets with ECN, or with FECN on InfiniBand.
    pub ecn: ecn::Settings,
    /// The map from traffic classes to lanes, which are a port's queues, and the scheduling of lanes.
    pub classes: classes::Settings,
    /// The transport of InfiniBand and RoCE.
    pub queue_pair: queue_pair::Settings,
    /// The in-band telemetry that switches write into data packets.
    pub telemetry: telemetry::Settings,
    /// TCP, in the kernel or under iWARP.
    pub socket: hosts::Socket,
    /// The CPU time and latency that the kernel's TCP costs a host.
    pub kernel: hosts::Kernel,
    /// The limits of an RDMA NIC and its PCIe link.
    pub nic: hosts::Nic,
    /// Address learning, the spanning tree and VLANs, where switches bridge.
    pub bridge: layer2::Bridge,
    /// The time that news of a failure takes in a routed Ethernet fabric.
    pub bgp: bgp::Settings,
    /// The time that InfiniBand's subnet manager takes to reroute.
    pub subnet_manager: subnet_manager::Settings,
    /// Ultra Ethernet's transport.
    pub uet: uet::Settings,
    /// Settings for some ports, in place of the fabric's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub port: Vec<port_override::Entry>,
    /// A limit on the rate at which packets leave some ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shaper: Vec<shaper::Entry>,
    // Users write the keys of these three in `[fabric]` itself. `presets::read` takes them apart.
    #[serde(skip)]
    pub controllers: Controllers,
    #[serde(skip)]
    pub balancers: Balancers,
    #[serde(skip)]
    pub features: Features,
}

impl Fabric {
    /// The name that people write.
    pub fn title(&self) -> &'static str {
        if self.roce_version == 1 {
            "RoCEv1"
        } else {
            self.kind.title()
        }
    }

    /// Whether lost packets are sent again.
    pub fn is_reliable(&self) -> bool {
        match self.kind {
            Kind::UltraEthernet => self.uet.delivery != Mode::Uud,
            Kind::Iwarp | Kind::Tcp => true,
            Kind::Infiniband | Kind::Roce => self.queue_pair.service == Service::Rc,
        }
    }

    /// Whether switches send pause frames.
    pub fn pauses(&self) -> bool {
        matches!(self.flow_control, FlowControl::Pfc | FlowControl::Pause)
    }
}
