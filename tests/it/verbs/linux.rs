//! Against Linux's own RoCEv2 (rxe) and iWARP (siw), in a virtual machine in a network namespace of its own.

use std::io::{Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::programs::{Installation, finish, free_port, is_listening, persist};
use super::*;
use crate::support::Lab;

const INSIDE: &str = "RDMALAB_BESIDE_LINUX";
const HOST: &str = "192.0.2.1";
const GUEST: &str = "192.0.2.11";
const PING_BYTES: usize = 9001;

/// Builds one of the C programs in this folder.
pub(super) fn compile(lab: &Lab, name: &str, libraries: &[&str]) -> std::path::PathBuf {
    compile_with("cc", lab, name, libraries)
}

pub(super) fn compile_with(
    compiler: &str,
    lab: &Lab,
    name: &str,
    libraries: &[&str],
) -> std::path::PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/it/verbs/{name}.c"));
    assert!(
        Command::new(compiler)
            .arg(source)
            .arg("-o")
            .arg(lab.path(name))
            .args(libraries)
            .status()
            .unwrap()
            .success()
    );
    lab.path(name)
}

#[test]
#[ignore = "needs QEMU, Debian's packages and the right to make a network namespace"]
fn talks_to_rxe_and_siw() {
    if std::env::var_os(INSIDE).is_none() {
        let lab = Lab::new();
        let mut peer =
            Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(".ci/linux-peer.sh"));
        peer.arg(std::env::current_exe().unwrap())
            .args([
                "--ignored",
                "--nocapture",
                "--exact",
                "verbs::linux::talks_to_rxe_and_siw",
            ])
            .env("PROGRAMS", compile(&lab, "exercise", &["-libverbs"]))
            .env(
                "CACHE",
                Path::new(env!("CARGO_TARGET_TMPDIR")).join("linux-peer"),
            )
            .env(INSIDE, "1");
        // On a busy machine about one run in twenty stalls, for a cause that is not known. So a second guest gets a try.
        return assert!((0..2).any(|_| peer.status().unwrap().success()));
    }
    finish(guest("ping -c 1 192.0.2.1 && ping -c 1 fd00::1"));
    exercise(HOST, 1);
    exercise("fd00::1", 2);
    for (host, guest) in [(HOST, GUEST), ("fd00::1", "fd00::11")] {
        let device = open(Transport::Roce, host, false);
        rping_server(&device);
        rping_client(&device, guest);
    }
    stock_programs("roce");
    // siw loses a message that follows its MPA reply too closely, unless its frames are delayed.
    finish(guest(
        "rdma link delete rxe0 && rdma link add siw0 type siw netdev eth0 && /bin/tc qdisc add dev eth0 root netem delay 100ms",
    ));
    for has_crc in [false, true] {
        let device = open(Transport::Iwarp, HOST, has_crc);
        rping_server(&device);
        rping_client(&device, GUEST);
    }
    stock_programs("iwarp");
}

fn guest(line: &str) -> Child {
    Command::new("guest")
        .args(["1", line])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Debian's programs at both ends: on our library here, and on the real one there.
fn stock_programs(transport: &str) {
    let (lab, options) = (
        Installation::new(),
        format!("--transport {transport} --address {HOST}"),
    );
    let here = |line: String| lab.start(&options, &line);
    let there = |line: String| guest(&format!("timeout 100 {line}"));
    let ends: [(&dyn Fn(String) -> Child, &str); 2] = [(&here, HOST), (&there, GUEST)];
    for ((server, address), (client, _)) in [(ends[0], ends[1]), (ends[1], ends[0])] {
        let ping = format!(
            "rping -V -C 5 -S {PING_BYTES} -a {address} -p {}",
            free_port()
        );
        let serving = server(format!("{ping} -s"));
        persist(|| client(format!("{ping} -c")), true);
        finish(serving);
        if transport == "roce" {
            let serving = server(format!("udaddy -b {address}"));
            persist(|| client(format!("udaddy -s {address}")), true);
            finish(serving);
            let port = free_port();
            let pingpong = format!("ibv_rc_pingpong -g 1 -c -n 50 -p {port}");
            let serving = server(pingpong.clone());
            eventually(|| address == GUEST || is_listening(port));
            let output =
                persist(|| client(format!("{pingpong} {address}")), true) + &finish(serving);
            assert!(
                output.matches("50 iters").count() == 2 && !output.contains("invalid"),
                "{output}"
            );
        }
    }
}

fn open(transport: Transport, address: &str, has_crc: bool) -> Device {
    let mut config = DeviceConfig::new(transport);
    (config.address, config.mpa_crc) = (address.parse().ok(), has_crc);
    Device::open(config).unwrap()
}

/// The server's part of exercise.c.
fn exercise(address: &str, gid: u8) {
    const IN: usize = 16384;
    const TARGET: usize = 32768;
    const WORD: usize = 49152;
    let (device, listener) = (
        open(Transport::Roce, address, false),
        TcpListener::bind((HOST, 0)).unwrap(),
    );
    let program = guest(&format!(
        "timeout 100 exercise {gid} {} {HOST}",
        listener.local_addr().unwrap().port()
    ));
    let (stream, mut seed) = (listener.accept().unwrap().0, 0);
    let swap = |bytes: &[u8]| {
        let mut answer = bytes.to_vec();
        (&stream)
            .write_all(bytes)
            .and_then(|()| (&stream).read_exact(&mut answer))
            .unwrap();
        answer
    };
    for service in [
        RC,
        Service::UnreliableConnection,
        Service::UnreliableDatagram,
    ] {
        let (mut end, is_datagram) = (
            End::on(device.clone(), service),
            service == Service::UnreliableDatagram,
        );
        let mut attributes = end.pair.attributes();
        (attributes.queue_key, attributes.timeout) = (7, Duration::from_secs(1));
        end.pair.modify(State::Init, &attributes).unwrap();
        let own = match device.address().ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let words = [
            0,
            0,
            end.memory.remote(0).key,
            end.pair.number(),
            attributes.send_psn,
            0,
        ];
        let theirs = swap(&[words.map(u32::to_ne_bytes).as_flattened(), &own.octets()].concat());
        let word = |index: usize| u32::from_ne_bytes(theirs.as_chunks().0[index]);
        let at = |offset: usize| {
            Remote::new(
                word(2),
                u64::from_ne_bytes(theirs.as_chunks().0[0]) + offset as u64,
            )
        };
        let mut peer = Destination::new(
            (
                Ipv6Addr::from(*theirs.last_chunk::<16>().unwrap()).to_canonical(),
                4791,
            )
                .into(),
            word(3),
        );
        peer.queue_key = 7;
        end.to = is_datagram.then_some(peer);
        end.pair.establish(peer, word(4)).unwrap();
        let (size, skip) = if is_datagram { (1000, 40) } else { (10001, 0) };
        for is_active in [true, false] {
            let transfers = [
                (Operation::Send, Work::Receive, IN + skip),
                (Operation::Write(at(TARGET)), Work::RemoteWrite, TARGET),
            ];
            for (operation, work, place) in
                transfers.into_iter().take(if is_datagram { 1 } else { 2 })
            {
                seed += 1;
                if is_active {
                    swap(&[0]);
                    end.memory.write(0, &pattern(seed, size));
                    end.try_post(operation, &[end.memory.slice(0..size)], |it| {
                        it.immediate = Some(seed as u64)
                    })
                    .unwrap();
                    assert_eq!(end.next().status, Status::Success);
                } else {
                    end.receive(&[end.memory.slice(IN..TARGET)]);
                    swap(&[0]);
                    assert_eq!(end.done(work).immediate, Some(seed as u64));
                    assert!(end.bytes(place, size) == pattern(seed, size));
                }
            }
            if service == RC && is_active {
                end.post(
                    Operation::Read(at(TARGET)),
                    &[end.memory.slice(IN..IN + size)],
                );
                end.post(Operation::FetchAdd(at(WORD), 5), &[end.memory.slice(0..8)]);
                end.post(
                    Operation::CompareSwap {
                        target: at(WORD),
                        compare: 5,
                        swap: 77,
                    },
                    &[end.memory.slice(8..16)],
                );
                [Work::Read, Work::FetchAdd, Work::CompareSwap]
                    .into_iter()
                    .for_each(|work| _ = end.done(work));
                assert!(
                    end.bytes(IN, size) == pattern(seed, size)
                        && (end.word(0), end.word(8)) == (0, 5)
                );
            }
            if service == RC {
                swap(&[0]);
                assert!(is_active || end.word(WORD) == 77);
            }
        }
        swap(&[0]);
    }
    finish(program);
    assert_eq!(device.counters().malformed, 0);
}

/// rping's messages name a buffer by address, key and size. Ours come into the first 16 bytes.
fn tell(end: &End, offset: usize) {
    let Remote { key, address, .. } = end.memory.remote(offset);
    end.memory.write(
        16,
        &[
            &address.to_be_bytes()[..],
            &key.to_be_bytes(),
            &(PING_BYTES as u32).to_be_bytes(),
        ]
        .concat(),
    );
    end.receive(&[end.memory.slice(0..16)]);
    end.try_post(Operation::Send, &[end.memory.slice(16..32)], |request| {
        request.signaled = false
    })
    .unwrap();
}

fn hear(end: &End) -> Remote {
    end.done(Work::Receive);
    Remote::new((end.word(8) as u32).swap_bytes(), end.word(0).swap_bytes())
}

/// rping's client checks that it gets back what was read from it.
fn rping_server(device: &Device) {
    let (end, listener) = (End::on(device.clone(), RC), device.listen(0).unwrap());
    let mut program = guest(&format!(
        "timeout 100 rping -c -V -C 3 -S {PING_BYTES} -a {} -p {}",
        device.address().ip(),
        listener.port()
    ));
    end.receive(&[end.memory.slice(0..16)]);
    let request = loop {
        if let Some(request) = listener.next_request(Duration::from_millis(100)) {
            break request;
        }
        if program.try_wait().unwrap().is_some() {
            panic!("rping ended without a request: {}", finish(program));
        }
    };
    request.accept(&end.pair, &[]).unwrap();
    let data = [end.memory.slice(100..100 + PING_BYTES)];
    for round in 0..3 {
        end.post(Operation::Read(hear(&end)), &data);
        end.done(Work::Read);
        assert!(
            end.bytes(100, PING_BYTES)
                .starts_with(format!("rdma-ping-{round}: ").as_bytes())
        );
        tell(&end, 0);
        end.post(Operation::Write(hear(&end)), &data);
        end.done(Work::Write);
        tell(&end, 0);
    }
    finish(program);
}

fn rping_client(device: &Device, server: &str) {
    static PORTS: AtomicU32 = AtomicU32::new(7200);
    let address = SocketAddr::new(
        server.parse().unwrap(),
        PORTS.fetch_add(1, Ordering::Relaxed) as u16,
    );
    let program = guest(&format!(
        "timeout 100 rping -s -C 3 -S {PING_BYTES} -a {server} -p {}",
        address.port()
    ));
    let attempt = |_| {
        std::thread::sleep(Duration::from_millis(300));
        Some(End::on(device.clone(), RC)).filter(|end| end.pair.connect(address, &[]).is_ok())
    };
    let end = (0..200).find_map(attempt).unwrap();
    for round in 0..3 {
        // The server writes back as far as the first zero.
        let text: Vec<_> = pattern(round, PING_BYTES - 1)
            .into_iter()
            .map(|byte| byte | 1)
            .chain([0])
            .collect();
        end.memory.write(100, &text);
        for offset in [100, 20_000] {
            tell(&end, offset);
            hear(&end);
        }
        assert!(end.bytes(20_000, PING_BYTES) == text);
    }
    end.pair.disconnect();
    finish(program);
}
