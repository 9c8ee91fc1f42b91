//! The keys of `[fabric]`, with every default filled in. docs/scenario.md explains each.

use serde::{Deserialize, Serialize};

use super::balancing;
pub(crate) use super::values::{Auto, Depth, Maybe, Placement};
use crate::congestion::{dcqcn, dctcp, fecn, hpcc, timely};
use crate::routing::tables::Engine;
use crate::transport::ib::{Framing, Service};
use crate::transport::uet::Mode;
use crate::units::{Bytes, Rate, Span};

/// An enum that scenarios spell in kebab case.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum $name { $($(#[$attribute])* $variant),+ }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    };
}
pub(super) use choices;

choices!(Kind { Infiniband, Roce, UltraEthernet });
choices!(FlowControl { None, Pfc, Pause, Credit });
choices!(CongestionControl {
    None,
    Dcqcn,
    Timely,
    Hpcc,
    Dctcp,
    Fecn,
    Nscc,
    Rccc,
    #[serde(rename = "nscc+rccc")]
    NsccRccc,
    Custom
});
choices!(LoadBalancing {
    Ecmp,
    Static,
    Adaptive,
    Spray,
    Bitmap,
    Reps,
    Mixed,
    Flowlet,
    Drill,
    Conga,
    Conweave,
    Caver,
    Custom
});
choices!(HostEntropy { Single, Spray, Bitmap, Reps, Mixed });
choices!(SwitchChoice { Hash, Static, Adaptive, Flowlet, Drill, Conga, Conweave, Caver, Custom });
choices!(Recovery {
    GoBackN,
    #[serde(rename = "go-back-0")]
    GoBack0,
    Selective
});
choices!(Forwarding { CutThrough, StoreAndForward });
choices!(
    /// Where ACKs and notifications wait: with their flow's data, or in the strict queue that PFC never pauses.
    ReplyQueue { Data, Control }
);
choices!(
    /// Which packet is trimmed when one does not fit: that one, or by a coin's toss the newest in the queue.
    TrimVictim { Arrival, Random }
);

impl std::str::FromStr for Kind {
    type Err = crate::error::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        super::document::read(name.into()).map_err(|(_, error)| error)
    }
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Infiniband, Self::Roce, Self::UltraEthernet];

    /// The name that people write.
    pub fn title(self) -> &'static str {
        match self {
            Self::Infiniband => "InfiniBand",
            Self::Roce => "RoCEv2",
            Self::UltraEthernet => "Ultra Ethernet",
        }
    }

    /// RoCE runs on priority 3 by convention.
    pub fn default_class(self) -> u8 {
        if self == Self::Roce { 3 } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fabric {
    pub kind: Kind,
    pub mtu: Bytes,
    pub flow_control: FlowControl,
    pub congestion_control: CongestionControl,
    pub load_balancing: LoadBalancing,
    pub host_entropy: HostEntropy,
    pub switch_choice: SwitchChoice,
    pub routing: Engine,
    pub recovery: Recovery,
    pub ack_every: u32,
    pub forwarding: Forwarding,
    pub phy_latency: Span,
    pub switch_latency: Span,
    /// One way, both NICs together.
    pub nic_latency: Span,
    pub reconvergence: Auto<Span>,
    pub trimming: Placement,
    pub link_retry: Placement,
    pub credits: Placement,
    pub framing: Framing,
    pub buffer: Buffer,
    pub pfc: Pfc,
    pub credit: Credit,
    pub trim: Trim,
    pub ecn: Ecn,
    pub classes: Classes,
    pub queue_pair: QueuePair,
    pub dcqcn: dcqcn::Settings,
    pub timely: timely::Settings,
    pub hpcc: hpcc::Settings,
    pub dctcp: dctcp::Settings,
    pub fecn: fecn::Settings,
    pub telemetry: Telemetry,
    pub flowlet: balancing::Flowlet,
    pub drill: balancing::Drill,
    pub conga: balancing::Conga,
    pub conweave: balancing::Conweave,
    pub caver: balancing::Caver,
    pub subnet_manager: SubnetManager,
    pub uet: super::uet::Settings,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub port: Vec<PortOverride>,
}

impl Fabric {
    /// The most bytes that one packet takes on the wire.
    pub fn largest_frame(&self) -> u16 {
        self.framing.largest(self.mtu.0 as u16)
    }

    /// Whether a flow's packets can take other paths than the one that its hash or the tables give.
    pub fn spreads_flows(&self) -> bool {
        !matches!(self.switch_choice, SwitchChoice::Hash | SwitchChoice::Static)
            || self.host_entropy != HostEntropy::Single
            || self.queue_pair.count > 1
    }

    /// Whether packets of one connection overtake each other as a matter of course.
    pub fn reorders(&self) -> bool {
        matches!(self.switch_choice, SwitchChoice::Adaptive | SwitchChoice::Drill | SwitchChoice::Custom)
            || self.host_entropy != HostEntropy::Single
    }

    /// Whether lost packets are sent again.
    pub fn is_reliable(&self) -> bool {
        match self.kind {
            Kind::UltraEthernet => self.uet.delivery != Mode::Uud,
            Kind::Infiniband | Kind::Roce => self.queue_pair.service == Service::Rc,
        }
    }

    pub fn pauses(&self) -> bool {
        matches!(self.flow_control, FlowControl::Pfc | FlowControl::Pause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Buffer {
    /// Of each switch, headroom included.
    pub size: Auto<Bytes>,
    /// A lossy queue may hold this many times the free buffer.
    pub alpha: f64,
    pub queue_limit: Maybe<Depth>,
    pub control_limit: Maybe<Depth>,
    /// How long a queue may stay blocked before its head is discarded.
    pub lifetime: Maybe<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pfc {
    /// For each port and lossless class.
    pub headroom: Auto<Bytes>,
    /// An input is paused beyond its reserve plus this many times the free buffer.
    pub alpha: f64,
    pub reserve: Bytes,
    pub resume_offset: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Credit {
    /// For each port and lane.
    pub buffer: Auto<Bytes>,
    pub block: Bytes,
    /// The period at which counters are repeated, which mends a lost update.
    pub refresh: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trim {
    pub size: u16,
    pub victim: TrimVictim,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ecn {
    pub enabled: bool,
    pub kmin: Depth,
    pub kmax: Depth,
    pub pmax: f64,
    pub last_hop: bool,
    /// Whether a queue marks even when it has grown because the next switch held it back.
    pub victims: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Classes {
    /// The lane of each class. The other lists here speak of lanes.
    pub lanes: Vec<u8>,
    pub lossless: Vec<u8>,
    /// Served before all others, the highest number first.
    pub strict: Vec<u8>,
    /// Served next, by weight, for up to `high_limit` while others wait.
    pub high: Vec<u8>,
    pub high_limit: Maybe<Bytes>,
    /// By lane; lanes beyond the list weigh 1.
    pub weights: Vec<u8>,
    pub acks: ReplyQueue,
    pub notifications: ReplyQueue,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueuePair {
    pub service: Service,
    /// How many share each flow, each on a path of its own.
    pub count: u8,
    pub ack_timeout: Span,
    pub tail_timeout: Span,
    pub nak_distance: u16,
    pub retry_limit: u16,
    pub nak_interval: Maybe<Span>,
    pub rnr_delay: Span,
    pub rnr_retry_limit: Maybe<u16>,
    pub window: Maybe<Auto<Bytes>>,
    pub window_follows_rate: bool,
    pub reorder_window: u16,
    pub cnp_interval: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SubnetManager {
    pub host: Auto<String>,
    /// From a link's change to the start of the sweep.
    pub detection: Span,
    /// For a node to answer one management packet, and for each hop on the way there and back.
    pub smp_time: Span,
    pub hop_time: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Telemetry {
    /// The switches for which each data packet has room.
    pub hops: u8,
}

/// Settings for the ports that `at` names, or that run at `rate`, or both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PortOverride {
    pub at: Option<String>,
    pub rate: Option<Rate>,
    pub kmin: Option<Depth>,
    pub kmax: Option<Depth>,
    pub pmax: Option<f64>,
    pub queue_limit: Option<Depth>,
    pub headroom: Option<Bytes>,
    pub credit_buffer: Option<Bytes>,
}
