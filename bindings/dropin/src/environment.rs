//! Opens devices with the settings that `rdmalab exec` puts in the environment.

use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use rdmalab::verbs::{Device, DeviceConfig, Keys, Profile, Transport};

use crate::boundary::{CResult, IS_INSIDE, guard, lock};

/// How long a process with injected faults keeps a device at its end, to answer its peers' last retries.
const LINGER: Duration = Duration::from_millis(150);

/// The devices that are open, to be finished at exit.
static OPEN: Mutex<Vec<Weak<OpenDevice>>> = Mutex::new(Vec::new());

/// A device that this process or its parent has opened. Dropping it closes the device.
pub struct OpenDevice {
    device: Device,
    process: u32,
    is_lossy: bool,
}

impl std::ops::Deref for OpenDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl OpenDevice {
    /// Says whether this process is a fork of the one that opened the device. It then lacks the
    /// device's thread, and may have inherited its lock held, so it must leave the device alone.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Sends the last ACKs. A hardware adapter would have acknowledged every message that the program
    /// has seen, even if the program exits without cleaning up.
    fn finish(&self, start: Instant) {
        let has_peers = self.is_lossy && self.counters().received > 0;
        let linger = if has_peers { LINGER } else { Duration::ZERO };
        self.completion_queue()
            .wait(linger.saturating_sub(start.elapsed()));
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        self.finish(Instant::now());
    }
}

/// Tells `rdmalab exec` that the program has used us, so that it prints no warning at the end.
pub fn note_traffic() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = std::env::var_os("RDMALAB_UNUSED").map(std::fs::remove_file));
}

fn setting<T: FromStr>(name: &str) -> io::Result<Option<T>> {
    let wrong = |_| io::Error::new(ErrorKind::InvalidInput, format!("{name} makes no sense"));
    std::env::var(name)
        .ok()
        .map(|text| text.parse().map_err(wrong))
        .transpose()
}

pub fn transport() -> Transport {
    match std::env::var("RDMALAB_TRANSPORT").as_deref() {
        Ok("iwarp") => Transport::Iwarp,
        Ok("ultra-ethernet") => Transport::UltraEthernet,
        _ => Transport::Roce,
    }
}

pub fn profile() -> Profile {
    match std::env::var("RDMALAB_PROFILE").as_deref() {
        Ok("ai-base") => Profile::AiBase,
        Ok("ai-full") => Profile::AiFull,
        _ => Profile::Hpc,
    }
}

pub fn address() -> io::Result<Option<IpAddr>> {
    setting("RDMALAB_ADDRESS")
}

/// Prints the cause of a failure, because an error number cannot tell the user what to do.
pub fn print_error(cause: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "rdmalab: {cause}");
}

/// Says whether another process has written to a capture file. `rdmalab exec` truncates the file to
/// its pcap header at the start.
fn has_packets(path: &Path) -> bool {
    const HEADER: u64 = 24;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.len() > HEADER)
}

/// Opens a device at `RDMALAB_ADDRESS` if that is set, or else at the first free address in
/// `choices`. With no choices the device picks a loopback address.
pub fn open(
    transport: Transport,
    choices: &[IpAddr],
    port: Option<u16>,
) -> CResult<Arc<OpenDevice>> {
    let attempt = || {
        let mut config = DeviceConfig::new(transport);
        config.faults.loss = setting("RDMALAB_LOSS")?.unwrap_or(0.0);
        config.faults.duplication = setting("RDMALAB_DUPLICATION")?.unwrap_or(0.0);
        config.faults.reordering = setting("RDMALAB_REORDERING")?.unwrap_or(0.0);
        config.faults.marking = setting("RDMALAB_MARKING")?.unwrap_or(0.0);
        config.congestion_control =
            setting("RDMALAB_CONGESTION_CONTROL")?.filter(|_| transport == Transport::Roce);
        let is_lossy =
            config.faults.loss + config.faults.duplication + config.faults.reordering > 0.0;
        config.capture = std::env::var_os("RDMALAB_CAPTURE").map(PathBuf::from);
        config.profile = profile();
        config.port = port;
        let keys =
            std::env::var_os("RDMALAB_KEYS").filter(|_| transport == Transport::UltraEthernet);
        config.keys = keys.map(Keys::read).transpose().map_err(io::Error::other)?;
        let mut choices = address()?
            .map_or(choices.to_vec(), |address| vec![address])
            .into_iter();
        config.address = choices.next();
        let mut captures = config.capture.clone().into_iter().flat_map(|named| {
            let first = std::iter::once(named.clone());
            first.chain((2u32..).map(move |copy| named.with_extension(format!("{copy}.pcap"))))
        });
        let mut next_capture = || captures.find(|path| !has_packets(path));
        config.capture = next_capture();
        loop {
            match Device::open(config.clone()) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && choices.len() > 0 => {
                    config.address = choices.next()
                }
                // Another process under the same `exec` has the capture.
                Err(error)
                    if error.kind() == ErrorKind::ResourceBusy && config.capture.is_some() =>
                {
                    config.capture = next_capture();
                }
                opened => return opened.map(|device| (device, is_lossy)),
            }
        }
    };
    let (device, is_lossy) = attempt()
        .inspect_err(|error| print_error(format_args!("cannot open the device: {error}")))?;
    device.on_first_packet(note_traffic);
    let device = Arc::new(OpenDevice {
        device,
        process: std::process::id(),
        is_lossy,
    });
    let mut open = lock(&OPEN);
    if open.is_empty() {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(finish) };
    }
    open.retain(|it| it.strong_count() > 0);
    open.push(Arc::downgrade(&device));
    Ok(device)
}

/// Ends the connections that the program has left open at exit.
extern "C" fn finish() {
    // A signal handler has called `exit` in the middle of one of our calls, which may hold the device's lock.
    if IS_INSIDE.get() {
        return;
    }
    let _ = guard(|| {
        let start = Instant::now();
        // A forked child may have inherited this lock held.
        let open = OPEN.try_lock().map(|open| open.clone()).unwrap_or_default();
        for device in open
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|it| !it.is_inherited())
        {
            device.finish(start);
            device.disconnect_all();
        }
        Ok(())
    });
}
