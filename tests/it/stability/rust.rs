//! Every public item of the library with its signature. A break stops this file from compiling.
#![allow(clippy::type_complexity, reason = "signatures are spelt out")]

use std::fmt::{Debug, Display};
use std::path::PathBuf;

use rdmalab::balance::{
    self, Arrival, LoadBalancer, Message, Packet, Path, Paths, Port, Properties, Switch,
};
use rdmalab::control::{
    self, Ack, CongestionController, CongestionReceiver, Connection, Data, Hop, Limit, Loss,
    LossSignal, Reply,
};
use rdmalab::{Error, ErrorKind, Outcome, Results, Scenario};

/// Each item has the type after it.
macro_rules! items {
    ($($item:expr => $type:ty;)*) => { $(let _: $type = $item;)* };
}

/// The struct has these public fields.
macro_rules! fields {
    ($owner:ty { $($field:ident: $type:ty),* }) => { $(let _ = |it: $owner| -> $type { it.$field };)* };
}

/// Each type has all these traits.
macro_rules! traits {
    ($($type:ty),* => $($bounds:tt)*) => {{
        fn has<T: $($bounds)*>() {}
        $(has::<$type>();)*
    }};
}

/// The enum has these variants without fields, and they differ.
macro_rules! variants {
    ($owner:ident: $($variant:ident)*) => {{
        let all = [$($owner::$variant),*];
        assert!((1..all.len()).all(|index| !all[..index].contains(&all[index])));
    }};
}

/// Implements only what the traits require.
struct Least;

impl CongestionController for Least {
    fn limit(&mut self, _: f64) -> Limit {
        Limit::NONE
    }
}

impl LoadBalancer for Least {
    fn choose(&mut self, _: &Packet, _: &[Port]) -> usize {
        0
    }
}

#[test]
fn scenarios_and_results_keep_their_signatures() {
    items! {
        |path| Scenario::load(path) => fn(PathBuf) -> Result<Scenario, Error>;
        |path| Scenario::load(path) => fn(&str) -> Result<Scenario, Error>;
        Scenario::from_toml => fn(&str, &str) -> Result<Scenario, Error>;
        Scenario::set => fn(&mut Scenario, &str, &str) -> Result<(), Error>;
        Scenario::set_congestion_controller => fn(&mut Scenario, fn(&Connection) -> Least) -> Result<(), Error>;
        Scenario::set_load_balancer => fn(&mut Scenario, fn(&str) -> Least) -> Result<(), Error>;
        rdmalab::run => fn(&Scenario, usize) -> Result<Results, Error>;
        Results::outcome => fn(&Results) -> Outcome;
        Results::summary_json => fn(&Results) -> String;
        Error::kind => fn(&Error) -> ErrorKind;
    }
    variants!(Outcome: Completed Deadlock Failed Stalled TimeLimit Interrupted);
    variants!(ErrorKind: Input Machine);
    traits!(Scenario, Results, Error => Debug + Send + Sync + 'static);
    traits!(Scenario, Error => Clone);
    traits!(Error => std::error::Error + Display);
    traits!(Outcome, ErrorKind => Copy + Debug + Eq + Send + Sync);
    traits!(Outcome => serde::Serialize);
}

#[test]
fn headers_receivers_and_the_view_of_a_switch_keep_their_signatures() {
    type View = Switch<'static>;
    items! {
        Least::on_loss => fn(&mut Least, &Loss);
        Least::data_header => fn(&mut Least, f64) -> [u64; 2];
        Least::header_bytes => fn() -> u16;
        Least::receiver => fn(&Connection) -> Option<Box<dyn CongestionReceiver>>;
        Data::echo => fn(&Data) -> Reply;
        Least::on_start => fn(&mut Least, &[Option<u32>]);
        Least::on_packet => fn(&mut Least, &mut Switch<'_>, &Arrival<'_>);
        Least::on_probe => fn(&mut Least, &mut Switch<'_>, u16, [u64; 3]);
        Least::on_message => fn(&mut Least, &mut Switch<'_>, [u64; 3]);
        Least::on_timer => fn(&mut Least, &mut Switch<'_>);
        Least::properties => fn() -> Properties;
        balance::extend_path => fn(&[u16], u16, Path) -> Option<u16>;
        Paths::round_trip_us => fn(&Paths) -> f64;
        View::now_us => fn(&View) -> f64;
        View::id => fn(&View) -> u32;
        View::port => fn(&View, u16) -> Port;
        View::choices => fn(&View, u32) -> &'static [u16];
        View::paths_to => fn(&mut View, u32) -> Paths;
        View::random_bits => fn(&mut View) -> u64;
        View::random_below => fn(&mut View, usize) -> usize;
        View::ecmp_port => fn(&View) -> Option<u16>;
        View::next_port => fn(&View) -> Option<u16>;
        View::set_path => fn(&mut View, Path);
        View::header => fn(&View) -> Option<[u64; 5]>;
        View::set_header => fn(&mut View, Option<balance::Header>);
        View::forward => fn(&mut View, Option<u16>);
        View::hold => fn(&mut View, u64, u16);
        View::release => fn(&mut View, u64);
        View::held_bytes => fn(&View) -> u64;
        View::send_probe => fn(&mut View, u16, Message);
        View::send_message => fn(&mut View, u32, Message);
        View::set_timer => fn(&mut View, Option<f64>);
    }
    fields!(Ack<'static> { header: control::Header });
    fields!(Data {
        now_us: f64,
        bytes: u32,
        is_marked: bool,
        header: control::Header
    });
    fields!(Reply {
        header: control::Header,
        sends_cnp: bool
    });
    fields!(Loss {
        now_us: f64,
        signal: LossSignal
    });
    fields!(Paths {
        rack: u32,
        count: u32
    });
    fields!(Properties {
        data_header_bytes: u8,
        ack_header_bytes: u8,
        reorders: bool,
        chooses_paths: bool,
        holds_packets: bool,
        needs_marks: bool
    });
    fields!(Arrival<'static> { connection: u64, destination: u32, bytes: u16, input: u16, choices: &'static [u16], is_data: bool, is_marked: bool, is_first_hop: bool, is_last_hop: bool });
    variants!(LossSignal: Gap Timeout Trimmed);
}

#[test]
fn the_extension_traits_keep_their_signatures() {
    items! {
        Least::on_ack => fn(&mut Least, &Ack<'_>);
        Least::on_notification => fn(&mut Least, f64);
        Least::on_sent => fn(&mut Least, f64, u32);
        Box::new(Least) => Box<dyn CongestionController>;
        Box::new(Least) => Box<dyn LoadBalancer>;
        Limit::rate => fn(Limit, f64) -> Limit;
        Limit::window => fn(Limit, f64) -> Limit;
        Connection::bandwidth_delay_bytes => fn(&Connection) -> f64;
        Ack::rtt_us => fn(&Ack<'static>) -> f64;
    }
    fields!(Limit { rate_gbps: Option<f64>, window_bytes: Option<f64> });
    fields!(Connection {
        line_gbps: f64,
        base_rtt_us: f64,
        mtu: u32
    });
    fields!(Ack<'static> { now_us: f64, sent_us: f64, bytes: u32, marked_bytes: u32, is_nak: bool, hops: &'static [Hop] });
    fields!(Hop {
        port: u64,
        time_us: f64,
        rate_gbps: f64,
        sent_bytes: u64,
        queued_bytes: u64
    });
    fields!(Packet {
        now_us: f64,
        connection: u64,
        destination: u32,
        bytes: u32,
        ecmp: usize,
        random: u64
    });
    fields!(Port {
        number: u16,
        rate_gbps: f64,
        queued_bytes: u64,
        sent_bytes: u64,
        is_blocked: bool,
        is_up: bool
    });
    traits!(Limit, Connection, Ack<'_>, Hop, Packet, Port => Copy + Debug + Send + Sync);
    traits!(Limit, Hop => PartialEq);
    traits!(Box<dyn CongestionController> => Debug + Send);
    assert_eq!(Limit::default(), Limit::NONE);
}

#[cfg(target_os = "linux")]
mod verbs {
    use std::io::Result;
    use std::net::{IpAddr, SocketAddr};
    use std::ops::{BitOr, Range};
    use std::os::fd::OwnedFd;
    use std::time::Duration;

    use rdmalab::verbs::*;

    use super::{Debug, Error, PathBuf};

    #[test]
    fn devices_keep_their_signatures() {
        items! {
            DeviceConfig::new => fn(Transport) -> DeviceConfig;
            Device::open => fn(DeviceConfig) -> Result<Device>;
            Device::transport => fn(&Device) -> Transport;
            Device::address => fn(&Device) -> SocketAddr;
            Device::mtu => fn(&Device) -> u16;
            Device::protection_domain => fn(&Device) -> ProtectionDomain;
            Device::completion_queue => fn(&Device) -> CompletionQueue;
            Device::counters => fn(&Device) -> Counters;
            Device::rotate_keys => fn(&Device, Keys) -> Result<()>;
            Device::flush_capture => fn(&Device) -> Result<()>;
            Device::listen => fn(&Device, u16) -> Result<Listener>;
            Keys::new => fn([u8; 32]) -> Keys;
            Keys::accepting => fn(Keys, [u8; 32]) -> Keys;
            Keys::rotated => fn(Keys) -> Keys;
            Keys::read => fn(PathBuf) -> std::result::Result<Keys, Error>;
        }
        fields!(DeviceConfig {
            transport: Transport, address: Option<IpAddr>, port: Option<u16>, faults: Faults, capture: Option<PathBuf>,
            mpa_revision: u8, mpa_crc: bool, profile: Profile, keys: Option<Keys>, congestion_control: Option<String>
        });
        fields!(Faults {
            loss: f64,
            duplication: f64,
            reordering: f64,
            marking: f64
        });
        fields!(Counters {
            sent: u64,
            received: u64,
            retransmitted: u64,
            malformed: u64,
            misdirected: u64,
            denied: u64,
            unauthentic: u64,
            replayed: u64,
            marked: u64,
            notified: u64
        });
        variants!(Transport: Roce Iwarp UltraEthernet);
        variants!(Profile: AiBase AiFull Hpc);
        traits!(Device, DeviceConfig, Keys => Clone + Debug + Send + Sync);
        traits!(Transport, Profile, Counters => Copy + Debug + Eq + Send + Sync);
        traits!(Faults, Counters => Copy + Debug + Default + PartialEq);
    }

    #[test]
    fn handlers_and_cm_ids_keep_their_signatures() {
        type Parameters = ConnectionParameters;
        items! {
            Device::bind => fn(&Device, PortSpace, u16) -> Result<Listener>;
            Device::connect => fn(&Device, (PortSpace, SocketAddr), Option<&QueuePair>, &Parameters, fn(CmEvent)) -> Result<CmId>;
            Device::disconnect_all => fn(&Device);
            Device::on_first_packet => fn(&Device, fn());
            Listener::start => fn(&Listener, fn());
            ConnectRequest::parameters => fn(&ConnectRequest) -> &Parameters;
            ConnectRequest::accept_with => fn(&mut ConnectRequest, Option<&QueuePair>, &Parameters, fn(CmEvent)) -> Result<CmId>;
            CmId::establish => fn(&CmId);
            CmId::disconnect => fn(&CmId);
            CompletionQueue::on_notification => fn(&CompletionQueue, fn());
            CompletionQueue::waiting => fn(&CompletionQueue) -> usize;
            CompletionQueue::wait_for_any => fn(&CompletionQueue, Duration) -> bool;
            SharedReceiveQueue::arm => fn(&SharedReceiveQueue, u32, fn());
            MemoryRegion::remote_writes => fn(&MemoryRegion) -> u64;
            QueuePair::on_async_event => fn(&QueuePair, fn(AsyncEvent));
            QueuePair::remote_accesses => fn(&QueuePair) -> [u64; 2];
            QueuePair::peek => fn(&QueuePair, ReceiveRequest<'_>, bool) -> Result<Option<Completion>>;
            QueuePair::cancel_receive => fn(&QueuePair, u64) -> Result<bool>;
            |event| match event {
                CmEvent::Replied(theirs) | CmEvent::Established(Some(theirs)) => (0, theirs.private_data),
                CmEvent::Rejected { reason, private_data, .. } => (reason, private_data),
                _ => (0, Vec::new()),
            } => fn(CmEvent) -> (u16, Vec<u8>);
        }
        fields!(Parameters {
            private_data: Vec<u8>, queue_pair: u32, queue_key: u32, receive_psn: u32, mtu: u16, responder_resources: u8,
            initiator_depth: u8, retries: u8, not_ready_retries: u8, flow_control: bool, shared_receives: bool, port: u16
        });
        fields!(ReceiveRequest<'_> { claimed: Option<u64> });
        variants!(PortSpace: Tcp Udp);
        variants!(CmEvent: Unreachable Disconnected TimewaitExit);
        variants!(AsyncEvent: CommunicationEstablished AccessError RequestError LastWqeReached);
        traits!(CmId => Debug + Send + Sync);
        traits!(Parameters, CmEvent, PortSpace, AsyncEvent => Clone + Debug + Eq + Send + Sync);
        traits!(Parameters => Default);
    }

    #[test]
    fn memory_and_queues_keep_their_signatures() {
        type Domain = ProtectionDomain;
        items! {
            Domain::register => fn(&Domain, usize, Access) -> Result<MemoryRegion>;
            Domain::register_foreign => unsafe fn(&Domain, *mut u8, usize, u64, Access) -> Result<MemoryRegion>;
            Domain::queue_pair => fn(&Domain, &QueuePairConfig) -> Result<QueuePair>;
            Domain::shared_receive_queue => fn(&Domain, u32) -> SharedReceiveQueue;
            Access::contains => fn(Access, Access) -> bool;
            Access::bitor => fn(Access, Access) -> Access;
            MemoryRegion::slice => fn(&MemoryRegion, Range<usize>) -> Slice;
            MemoryRegion::remote => fn(&MemoryRegion, usize) -> Remote;
            MemoryRegion::read => fn(&MemoryRegion, usize, &mut [u8]);
            MemoryRegion::write => fn(&MemoryRegion, usize, &[u8]);
            Slice::new => fn(u32, u64, u32) -> Slice;
            Remote::new => fn(u32, u64) -> Remote;
            CompletionQueue::poll => fn(&CompletionQueue) -> Option<Completion>;
            CompletionQueue::wait => fn(&CompletionQueue, Duration) -> Option<Completion>;
            CompletionQueue::arm => fn(&CompletionQueue, bool);
            CompletionQueue::take_notification => fn(&CompletionQueue) -> bool;
            CompletionQueue::notification_fd => fn(&CompletionQueue) -> Result<OwnedFd>;
            SharedReceiveQueue::post_receive => fn(&SharedReceiveQueue, ReceiveRequest<'_>) -> Result<()>;
        }
        fields!(Slice {
            key: u32,
            address: u64,
            length: u32
        });
        fields!(Remote {
            key: u32,
            address: u64
        });
        variants!(Access: NONE LOCAL_WRITE REMOTE_WRITE REMOTE_READ REMOTE_ATOMIC ALL);
        traits!(Domain, CompletionQueue, SharedReceiveQueue => Clone + Debug + Send + Sync);
        traits!(MemoryRegion => Debug + Send + Sync);
        traits!(Access, Slice, Remote => Copy + Debug + Eq + Send + Sync);
        traits!(Slice, Remote => Default);
    }

    #[test]
    fn queue_pairs_keep_their_signatures() {
        items! {
            QueuePairConfig::new => fn(Service, &CompletionQueue, &CompletionQueue) -> QueuePairConfig;
            Destination::new => fn(SocketAddr, u32) -> Destination;
            QueuePair::number => fn(&QueuePair) -> u32;
            QueuePair::destination => fn(&QueuePair) -> Destination;
            QueuePair::state => fn(&QueuePair) -> State;
            QueuePair::attributes => fn(&QueuePair) -> Attributes;
            QueuePair::modify => fn(&QueuePair, State, &Attributes) -> Result<()>;
            QueuePair::establish => fn(&QueuePair, Destination, u32) -> Result<()>;
            QueuePair::activate => fn(&QueuePair) -> Result<()>;
            QueuePair::post_send => fn(&QueuePair, SendRequest<'_>) -> Result<()>;
            QueuePair::post_receive => fn(&QueuePair, ReceiveRequest<'_>) -> Result<()>;
            QueuePair::connect => fn(&QueuePair, SocketAddr, &[u8]) -> Result<Vec<u8>>;
            QueuePair::start_connecting => fn(&QueuePair, SocketAddr, &[u8]) -> Result<()>;
            QueuePair::disconnect => fn(&QueuePair);
            QueuePair::next_event => fn(&QueuePair, Duration) -> Option<ConnectionEvent>;
            QueuePair::event_fd => fn(&QueuePair) -> Result<OwnedFd>;
            Listener::port => fn(&Listener) -> u16;
            Listener::next_request => fn(&Listener, Duration) -> Option<ConnectRequest>;
            Listener::request_fd => fn(&Listener) -> Result<OwnedFd>;
            ConnectRequest::peer => fn(&ConnectRequest) -> SocketAddr;
            ConnectRequest::private_data => fn(&ConnectRequest) -> &[u8];
            ConnectRequest::accept => fn(ConnectRequest, &QueuePair, &[u8]) -> Result<()>;
            ConnectRequest::reject => fn(ConnectRequest, &[u8]) -> Result<()>;
            |event| match event {
                ConnectionEvent::Established { private_data, .. } => private_data,
                ConnectionEvent::Rejected { private_data, .. } => private_data,
                _ => Vec::new(),
            } => fn(ConnectionEvent) -> Vec<u8>;
        }
        fields!(QueuePairConfig {
            service: Service, send_completions: CompletionQueue, receive_completions: CompletionQueue,
            send_depth: u32, receive_depth: u32, shared_receives: Option<SharedReceiveQueue>
        });
        fields!(Destination {
            address: SocketAddr,
            queue_pair: u32,
            queue_key: u32
        });
        fields!(Attributes {
            access: Access, peer: Option<Destination>, receive_psn: u32, mtu: u16, send_psn: u32, timeout: Duration,
            retries: u8, not_ready_retries: u8, not_ready_delay: Duration, read_depth: u8, queue_key: u32
        });
        variants!(Service: ReliableConnection UnreliableConnection UnreliableDatagram ReliableDatagram OrderedDatagram);
        variants!(State: Reset Init ReadyToReceive ReadyToSend Error);
        variants!(ConnectionEvent: Unreachable Disconnected);
        traits!(QueuePair, Listener, ConnectRequest => Debug + Send + Sync);
        traits!(QueuePairConfig, ConnectionEvent => Clone + Debug + Send + Sync);
        traits!(Service, State, Destination, Attributes => Copy + Debug + Eq + Send + Sync);
        traits!(Destination => std::hash::Hash);
    }

    #[test]
    fn work_keeps_its_signatures() {
        items! {
            SendRequest::new => fn(u64, Operation, &'static [Slice]) -> SendRequest<'static>;
            ReceiveRequest::new => fn(u64, &'static [Slice]) -> ReceiveRequest<'static>;
            Operation::Send => Operation;
            [Operation::Write, Operation::Read] => [fn(Remote) -> Operation; 2];
            Operation::FetchAdd => fn(Remote, u64) -> Operation;
            |target, compare, swap| Operation::CompareSwap { target, compare, swap } => fn(Remote, u64, u64) -> Operation;
            |target, arithmetic, datatype, operand| Operation::Atomic { target, arithmetic, datatype, operand }
                => fn(Remote, Arithmetic, Datatype, u64) -> Operation;
            Arithmetic::SwapIfEqual => fn(u64) -> Arithmetic;
            [Datatype::Signed, Datatype::Unsigned, Datatype::Float] => [fn(u8) -> Datatype; 3];
        }
        fields!(SendRequest<'static> {
            id: u64, operation: Operation, slices: &'static [Slice], inline: &'static [u8], immediate: Option<u64>,
            signaled: bool, solicited: bool, fenced: bool, to: Option<Destination>, tag: Option<u64>
        });
        fields!(ReceiveRequest<'static> {
            id: u64, slices: &'static [Slice], tag: Option<u64>, ignored: u64, from: Option<Destination>
        });
        fields!(Completion {
            id: u64, status: Status, work: Work, length: u32, queue_pair: u32, immediate: Option<u64>,
            tag: Option<u64>, source: Option<Destination>
        });
        variants!(Arithmetic: Min Max Sum Product LogicalOr LogicalAnd LogicalXor BitOr BitAnd BitXor Read Write);
        variants!(Work: Send Write Read FetchAdd CompareSwap Atomic Receive RemoteWrite);
        variants!(Status: Success Flushed TooLong LocalProtection RemoteAccess InvalidRequest ReceiverNotReady RetriesExceeded);
        traits!(Operation, Arithmetic, Datatype, Work, Status, Completion => Copy + Debug + Eq + Send + Sync);
        traits!(SendRequest<'_>, ReceiveRequest<'_> => Copy + Debug + Send + Sync);
    }
}
