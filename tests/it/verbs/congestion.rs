//! ECN marks on sockets, and what the controllers make of them.

use super::*;
use crate::support::Lab;

fn write_and_check(near: &End, far: &End) {
    near.memory.write(0, &pattern(1, 200_000));
    near.post(
        Operation::Write(far.memory.remote(0)),
        &[near.memory.slice(0..200_000)],
    );
    near.done(Work::Write);
    assert!(far.bytes(0, 200_000) == pattern(1, 200_000));
}

#[test]
fn marks_reach_the_sender_unless_it_has_no_controller() {
    let roce = [
        ("dcqcn", true),
        ("dctcp", true),
        ("timely", true),
        ("none", false),
    ];
    let cases = roce.map(|(name, listens)| (Transport::Roce, RC, Some(name), listens));
    for (transport, service, name, listens) in
        cases
            .into_iter()
            .chain([(Transport::UltraEthernet, RUD, None, true)])
    {
        let [near, far] = joined_with(transport, service, |config| {
            config.faults.marking = 1.0;
            config.congestion_control = name.map(String::from);
        });
        write_and_check(&near, &far);
        assert!(far.device.counters().marked >= 200_000 / 4096, "{name:?}");
        assert_eq!(near.device.counters().notified > 0, listens, "{name:?}");
        assert_eq!(near.device.counters().malformed, 0);
    }
}

#[test]
fn a_mark_is_read_from_the_ip_header() {
    const CONGESTION_EXPERIENCED: u32 = 3;
    let end = End::new(config(Transport::Roce), Service::UnreliableDatagram);
    let socket = socket2::Socket::from(std::net::UdpSocket::bind((own_address(), 0)).unwrap());
    for class in [0, CONGESTION_EXPERIENCED] {
        socket.set_tos_v4(class).unwrap();
        socket
            .send_to(&[0; 32], &end.device.address().into())
            .unwrap();
    }
    eventually(|| end.device.counters().received == 2);
    assert_eq!(end.device.counters().marked, 1);
}

#[test]
fn perf_counts_marks_and_refuses_a_controller_that_needs_telemetry() {
    let lab = Lab::new();
    let address = own_address().to_string();
    let perf = [
        "perf",
        "write",
        "--loopback",
        "--address",
        &address,
        "-n",
        "5",
        "--json",
    ];
    let report = lab
        .rdmalab(&[&perf[..], &["--marking", "50%"]].concat())
        .with_status(0)
        .json();
    assert!(report["marked"].as_u64() > Some(0) && report["notified"].as_u64() > Some(0));
    lab.rdmalab(&[&perf[..], &["--congestion-control", "hpcc"]].concat())
        .refused(&["dcqcn, timely"]);
}

#[test]
fn the_captures_of_both_ends_sum_up_to_what_was_sent() {
    for (transport, service, rows) in [
        (Transport::Roce, RC, "queue_pairs"),
        (Transport::UltraEthernet, RUD, "uet_contexts"),
    ] {
        let lab = Lab::new();
        let ends = std::cell::Cell::new(0);
        let [near, far] = joined_with(transport, service, |config| {
            config.capture = Some(lab.path(&format!("{}.pcap", ends.replace(1))));
            config.faults.marking = 1.0;
            config.port = (service == RUD).then_some(0);
        });
        write_and_check(&near, &far);
        near.post(
            Operation::Read(Remote::new(far.memory.remote(0).key ^ 1, 0)),
            &[near.memory.slice(0..8)],
        );
        assert_eq!(near.next().status, Status::RemoteAccess);
        drop((near, far));
        let summary = lab
            .rdmalab(&["decode", "0.pcap", "1.pcap", "--json"])
            .with_status(0)
            .json();
        let rows = summary[rows].as_array().unwrap();
        let data = rows.iter().max_by_key(|row| row["bytes"].as_u64()).unwrap();
        assert!(
            data["bytes"] == 200_000 && data["marked"].as_u64() >= Some(49),
            "{summary}"
        );
        assert_eq!(summary["frames"]["other"], 0);
        if service == RC {
            assert!(rows.iter().any(|row| row["cnps"].as_u64() > Some(0)));
        } else {
            assert!(data["refusals"]["BAD_MKEY"].as_u64() > Some(0), "{summary}");
        }
    }
}
