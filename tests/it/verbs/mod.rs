//! RDMA over sockets, on loopback.
#![cfg(target_os = "linux")]

mod congestion;
mod connections;
mod guards;
mod linux;
mod matching;
mod middleware;
mod operations;
mod perf;
mod programs;

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rdmalab::verbs::*;

const PATIENCE: Duration = Duration::from_secs(60);
const MEMORY: usize = 1 << 20;
const RC: Service = Service::ReliableConnection;
const RUD: Service = Service::ReliableDatagram;
const RELIABLE: [(Transport, Service); 4] = [
    (Transport::Roce, RC),
    (Transport::Iwarp, RC),
    (Transport::UltraEthernet, RUD),
    (Transport::UltraEthernet, Service::OrderedDatagram),
];

/// An address on loopback that no other test has, in this process or another.
fn own_address() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let host = ((std::process::id() % 4000 + 64) << 12) + NEXT.fetch_add(1, Ordering::Relaxed);
    Ipv4Addr::from_bits(127 << 24 | host).into()
}

fn config(transport: Transport) -> DeviceConfig {
    let mut config = DeviceConfig::new(transport);
    config.address = Some(own_address());
    config
}

fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length)
        .map(|index| (index * 7 + index / 251 + seed) as u8)
        .collect()
}

struct End {
    device: Device,
    domain: ProtectionDomain,
    queue: CompletionQueue,
    pair: QueuePair,
    memory: MemoryRegion,
    to: Option<Destination>,
}

impl End {
    fn new(config: DeviceConfig, service: Service) -> Self {
        Self::on(Device::open(config).unwrap(), service)
    }

    fn on(device: Device, service: Service) -> Self {
        let (domain, queue) = (device.protection_domain(), device.completion_queue());
        let pair = domain
            .queue_pair(&QueuePairConfig::new(service, &queue, &queue))
            .unwrap();
        Self {
            memory: domain.register(MEMORY, Access::ALL).unwrap(),
            device,
            domain,
            queue,
            pair,
            to: None,
        }
    }

    fn try_post(
        &self,
        operation: Operation,
        slices: &[Slice],
        change: impl FnOnce(&mut SendRequest<'_>),
    ) -> io::Result<()> {
        let mut request = SendRequest::new(1, operation, slices);
        request.to = self.to;
        change(&mut request);
        self.pair.post_send(request)
    }

    fn post(&self, operation: Operation, slices: &[Slice]) {
        self.try_post(operation, slices, |_| {}).unwrap();
    }

    fn receive(&self, slices: &[Slice]) {
        self.pair
            .post_receive(ReceiveRequest::new(2, slices))
            .unwrap();
    }

    #[track_caller]
    fn next(&self) -> Completion {
        self.queue.wait(PATIENCE).expect("a completion")
    }

    #[track_caller]
    fn done(&self, work: Work) -> Completion {
        let completion = self.next();
        assert_eq!(
            (completion.work, completion.status),
            (work, Status::Success),
            "{:?}",
            self.device
        );
        completion
    }

    fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.memory.read(offset, &mut bytes);
        bytes
    }

    fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.bytes(offset, 8).try_into().unwrap())
    }
}

/// Two ends that are ready for each other.
fn joined_with(
    transport: Transport,
    service: Service,
    change: impl Fn(&mut DeviceConfig),
) -> [End; 2] {
    let [mut near, mut far] = [(); 2].map(|()| {
        let mut config = config(transport);
        change(&mut config);
        End::new(config, service)
    });
    if service == RC && far.device.address().is_ipv4() || transport == Transport::Iwarp {
        let listener = far.device.listen(0).unwrap();
        near.pair
            .start_connecting((far.device.address().ip(), listener.port()).into(), &[])
            .unwrap();
        listener
            .next_request(PATIENCE)
            .unwrap()
            .accept(&far.pair, &[])
            .unwrap();
        [&near, &far].iter().for_each(|end| {
            assert!(matches!(
                end.pair.next_event(PATIENCE),
                Some(ConnectionEvent::Established { .. })
            ))
        });
    } else if matches!(service, RC | Service::UnreliableConnection) {
        near.pair
            .establish(far.pair.destination(), far.pair.attributes().send_psn)
            .unwrap();
        far.pair
            .establish(near.pair.destination(), near.pair.attributes().send_psn)
            .unwrap();
    } else {
        [&near, &far]
            .iter()
            .for_each(|end| end.pair.activate().unwrap());
        (near.to, far.to) = (Some(far.pair.destination()), Some(near.pair.destination()));
    }
    [near, far]
}

fn joined(transport: Transport, service: Service) -> [End; 2] {
    joined_with(transport, service, |_| {})
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(2));
    }
}
