//! The settings that all NICs share.

use super::RouteSource;
use crate::shared::congestion::{Capabilities, ControlScheme};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::transport::entropy::Spraying;
use crate::shared::transport::ib::{self, Framing, Service};
use crate::shared::transport::uet::Mode;
use crate::shared::units::{Bytes, Rate, Span};
use crate::simulator::packet_engine::monitor::FlowMonitors;
use crate::simulator::packet_engine::path;
use crate::simulator::ranks::{IdlePath, RankConfig};
use crate::simulator::scenario::fabric::hosts::{Kernel, Nic, Socket};
use crate::simulator::scenario::fabric::layer2::Start;
use crate::simulator::scenario::fabric::uet::{Contexts, Matching};
use crate::simulator::scenario::fabric::{
    Fabric, HostEntropy, Kind, Recovery, ReplyQueue, Switching,
};
use crate::simulator::scenario::{Domains, Endpoints, Lanes, Plan};
use crate::simulator::workload::{Flow, FlowId, Workload};

pub(in crate::simulator::packet_engine) struct NicConfig<'p> {
    pub seed: u64,
    pub wire: WireFormat,
    pub lanes: &'p Lanes,
    /// The queues in which ACKs and CNPs wait.
    pub acks: ReplyQueue,
    pub notifications: ReplyQueue,
    /// How queue pairs choose each packet's entropy.
    pub spraying: Spraying,
    /// The cost of posting work, and the limits of PCIe.
    pub limits: Nic,
    /// The broadcast domains, if hosts must resolve their neighbours' addresses with ARP.
    pub arp_domains: Option<&'p Domains>,
    pub queue_pair: QueuePairConfig<'p>,
    pub uet: UetConfig<'p>,
    pub tcp: TcpConfig<'p>,
    pub workload: &'p Workload,
    pub monitors: FlowMonitors,
    /// The time that a trigger's signal takes to reach another host.
    pub trigger_delay: Span,
    pub ranks: RankConfig<'p>,
    pub paths: &'p dyn IdlePaths,
    pub routes: &'p dyn RouteSource,
}

pub(in crate::simulator::packet_engine) struct QueuePairConfig<'p> {
    /// The transport's settings, less those that depend on the port or the flow.
    pub transport: ib::Config,
    /// The number of queue pairs that share each flow.
    pub count: u8,
    /// The window, if there is one. `Some(None)` fills `window_round_trips` of each flow's idle round trips.
    pub window: Option<Option<Bytes>>,
    pub window_round_trips: u64,
    pub job_ack_timeout: Span,
    pub gap_timeout: GapTimeout,
    /// Whether an ACK's BECN bit stands in for a CNP that would leave with it.
    pub cnp_in_ack: bool,
    pub controller: &'p dyn ControlScheme,
    pub capabilities: Capabilities,
}

/// When a gap inside the reorder window counts as a loss.
#[derive(Clone, Copy)]
pub(in crate::simulator::packet_engine) enum GapTimeout {
    Never,
    After(Span),
    ByRoundTrip,
}

pub(in crate::simulator::packet_engine) struct UetConfig<'p> {
    pub endpoints: &'p Endpoints,
    /// Whether all flows to one peer share a context.
    pub shares_contexts: bool,
    /// Whether tagged receives take any tag.
    pub matches_any_tag: bool,
}

pub(in crate::simulator::packet_engine) struct TcpConfig<'p> {
    pub socket: Socket,
    pub kernel: Kernel,
    pub ack_every: u32,
    /// Whether segments are sprayed. TCP beside another transport keeps to one path.
    pub sprays: bool,
    pub controller: &'p dyn ControlScheme,
    pub is_ecn_capable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::simulator::packet_engine) enum TransportKind {
    QueuePairs,
    UltraEthernet,
    Iwarp,
    KernelTcp,
}

/// What decides the transport of a flow and the sizes of its packets.
#[derive(Clone, Copy)]
pub(in crate::simulator::packet_engine) struct WireFormat {
    pub mtu: u16,
    pub framing: Framing,
    /// The bytes around the payload of a TCP segment.
    pub tcp_header: u16,
    pub service: Service,
    pub delivery: Mode,
    transport: TransportKind,
    /// The classes that use the kernel's TCP in place of `transport`, as a bit mask.
    kernel_classes: u16,
    bonds_ports: bool,
}

impl WireFormat {
    pub fn new(fabric: &Fabric) -> Self {
        Self {
            mtu: fabric.mtu.0 as u16,
            framing: fabric.framing,
            tcp_header: fabric.socket.header,
            service: fabric.queue_pair.service,
            delivery: fabric.uet.delivery,
            transport: match fabric.kind {
                Kind::Infiniband | Kind::Roce => TransportKind::QueuePairs,
                Kind::UltraEthernet => TransportKind::UltraEthernet,
                Kind::Iwarp => TransportKind::Iwarp,
                Kind::Tcp => TransportKind::KernelTcp,
            },
            bonds_ports: fabric.bonds_ports(),
            kernel_classes: fabric
                .classes
                .tcp
                .iter()
                .fold(0, |classes, class| classes | 1 << class),
        }
    }

    #[inline]
    pub fn transport(&self, class: u8) -> TransportKind {
        if self.kernel_classes >> class & 1 == 1 {
            TransportKind::KernelTcp
        } else {
            self.transport
        }
    }

    /// Whether a class's connections send on all of a NIC's ports. TCP beside another transport keeps to one.
    pub fn is_bonded(&self, class: u8) -> bool {
        self.bonds_ports && self.transport(class) == self.transport
    }

    #[inline]
    pub fn uses_kernel(&self, class: u8) -> bool {
        self.transport(class) == TransportKind::KernelTcp
    }
}

/// What a NIC needs to know of a flow's way through the idle fabric.
pub(in crate::simulator::packet_engine) trait IdlePaths:
    Sync
{
    /// The port of `host` that a flow uses.
    fn home_port(&self, host: NodeId, flow: FlowId) -> PortId;
    /// The time that a full packet and its acknowledgement take.
    fn round_trip(&self, flow: FlowId) -> Span;
    fn idle_path(&self, flow: FlowId) -> IdlePath;
}

impl IdlePaths for Plan {
    fn home_port(&self, host: NodeId, flow: FlowId) -> PortId {
        path::home_port(self, host, flow)
    }

    fn round_trip(&self, flow: FlowId) -> Span {
        path::round_trip(self, flow)
    }

    fn idle_path(&self, flow: FlowId) -> IdlePath {
        let payload_share = self.fabric.mtu.0 as f64 / f64::from(self.fabric.largest_frame());
        IdlePath {
            payload_rate: path::line_rate(self, flow).times(payload_share),
            round_trip: self.round_trip(flow),
        }
    }
}

pub(crate) fn rank_config(plan: &Plan) -> RankConfig<'_> {
    RankConfig {
        jobs: &plan.workload.jobs,
        gpu: plan.gpu,
        slow_gpus: &plan.faults.slow_gpus,
        seed: plan.seed,
        scale_up: plan.topology.scale_up.as_ref().map(|inside| inside.link),
        envelope_delay: plan.envelope_delay,
    }
}

impl<'p> NicConfig<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        let fabric = &plan.fabric;
        let sprays = fabric.host_entropy == HostEntropy::Spray;
        let needs_arp = fabric.switching != Switching::Routed && fabric.bridge.start == Start::Cold;
        Self {
            seed: plan.seed,
            wire: WireFormat::new(fabric),
            lanes: &plan.lanes,
            acks: fabric.classes.acks,
            notifications: fabric.classes.notifications,
            spraying: fabric.spraying(),
            limits: fabric.nic,
            arp_domains: needs_arp.then_some(&plan.domains),
            queue_pair: QueuePairConfig::new(plan),
            uet: UetConfig {
                endpoints: &plan.endpoints,
                shares_contexts: fabric.uet.contexts == Contexts::PerPeer,
                matches_any_tag: fabric.uet.matching == Matching::Wildcard,
            },
            tcp: TcpConfig {
                socket: fabric.socket,
                kernel: fabric.kernel,
                ack_every: fabric.ack_every,
                sprays: sprays && fabric.kind.is_tcp(),
                controller: fabric.tcp_controller(),
                is_ecn_capable: fabric.tcp_controller().capabilities().needs_marks,
            },
            workload: &plan.workload,
            monitors: FlowMonitors::new(&plan.monitors),
            trigger_delay: plan.trigger_delay,
            ranks: rank_config(plan),
            paths: plan,
            routes: plan,
        }
    }

    #[inline]
    pub fn flow(&self, flow: FlowId) -> &'p Flow {
        &self.workload.flows[flow as usize]
    }
}

impl<'p> QueuePairConfig<'p> {
    fn new(plan: &'p Plan) -> Self {
        let fabric = &plan.fabric;
        let keys = &plan.fabric.queue_pair;
        let capabilities = fabric.controller().capabilities();
        let transport = ib::Config {
            service: keys.service,
            mtu: fabric.mtu.0 as u16,
            framing: fabric.framing,
            line_rate: Rate(0),
            recovery: match fabric.recovery {
                Recovery::GoBackN => ib::Recovery::GoBackN,
                Recovery::GoBack0 => ib::Recovery::GoBack0,
                Recovery::Selective => ib::Recovery::Selective {
                    nak_distance: keys.nak_distance,
                    tail_timeout: keys.tail_timeout,
                },
            },
            ack_every: fabric.ack_every,
            ack_timeout: keys.ack_timeout,
            retry_limit: keys.retry_limit.into(),
            nak_interval: keys.nak_interval.0,
            not_ready_delay: keys.rnr_delay,
            not_ready_retry_limit: keys.rnr_retry_limit.0.map_or(u32::MAX, u32::from),
            window: None,
            window_follows_rate: keys.window_follows_rate,
            reorder_window: keys.reorder_window.into(),
            gap_timeout: None,
            notification_interval: capabilities.takes_cnps.then_some(keys.cnp_interval),
        };
        let has_gaps = keys.service == Service::Rc && fabric.tolerates_gaps();
        let gap_timeout = match keys
            .gap_timeout
            .0
            .filter(|_| has_gaps)
            .map(|timeout| timeout.0)
        {
            Some(Some(timeout)) => GapTimeout::After(timeout),
            // On a fabric that cannot drop a packet, every gap is reordering.
            Some(None) if plan.may_drop => GapTimeout::ByRoundTrip,
            _ => GapTimeout::Never,
        };
        Self {
            transport,
            count: keys.count,
            window: keys.window.0.map(|window| window.0),
            window_round_trips: fabric.window_round_trips(),
            job_ack_timeout: keys.job_ack_timeout,
            gap_timeout,
            cnp_in_ack: keys.cnp_in_ack,
            controller: fabric.controller(),
            capabilities,
        }
    }
}
