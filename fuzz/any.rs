//! Fuzzes the target that `RDMALAB_TARGET` names, after putting its seeds in `RDMALAB_CORPUS`.
#![no_main]

use std::env::var;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use rdmalab::fuzzing::Target;
use rdmalab::verbs::{Device, DeviceConfig, Transport};

static TARGET: LazyLock<&Target> =
    LazyLock::new(|| Target::named(&var("RDMALAB_TARGET").unwrap_or_default()));

fn prepare() {
    if let Ok(corpus) = var("RDMALAB_CORPUS") {
        for (index, seed) in TARGET.seeds().iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus is a folder");
        }
    }
    // Linux patches its own code when the first UDP socket asks for GRO and when the last one closes, so one stays open.
    let mut config = DeviceConfig::new(Transport::Roce);
    config.address = Some(Ipv4Addr::LOCALHOST.into());
    config.port = Some(0);
    std::mem::forget(Device::open(config));
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| {
    TARGET.feed(input);
});
