//! Ultra Ethernet over UDP. Each queue pair is an endpoint with a socket of its own, whose port is its number.

mod atomic;
mod codec;
mod endpoint;
mod inbound;
mod keys;
mod outbound;
mod peers;
mod receives;
pub(super) mod security;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use rustc_hash::FxHashMap;

use self::endpoint::SocketEndpoint;
pub use self::keys::Keys;
use self::security::Security;
use super::engine::system::PollFd;
use super::engine::{Driver, Nic, ReceiveWqe, SendWqe, invalid, udp, unsupported};
use super::{Completion, Destination, DeviceConfig, Profile, Service, State};
use crate::shared::transport::uet;
use crate::shared::units::Time;
use crate::shared::wire::uet::PORT;

pub(super) fn open(config: &DeviceConfig) -> io::Result<(Box<dyn Driver>, SocketAddr)> {
    let address = SocketAddr::new(
        config.address.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        config.port.unwrap_or(PORT),
    );
    udp::bind((address.ip(), config.port.unwrap_or(0)).into())?;
    let profile = match config.profile {
        Profile::AiBase => uet::Profile::AiBase,
        Profile::AiFull => uet::Profile::AiFull,
        Profile::Hpc => uet::Profile::Hpc,
    };
    Ok((
        Box::new(Uet {
            profile,
            needs_port: config.port.is_some(),
            keys: config.keys.clone(),
            endpoints: FxHashMap::default(),
        }),
        address,
    ))
}

struct Uet {
    profile: uet::Profile,
    /// Whether the user named the UDP port, so that the first queue pair must not fall back to
    /// another.
    needs_port: bool,
    keys: Option<Keys>,
    endpoints: FxHashMap<u32, SocketEndpoint>,
}

impl Uet {
    fn endpoint(&mut self, number: u32) -> &mut SocketEndpoint {
        self.endpoints
            .get_mut(&number)
            .expect("every queue pair has an endpoint")
    }
}

impl Driver for Uet {
    fn create(
        &mut self,
        nic: &mut Nic,
        service: Service,
        shares_receives: bool,
    ) -> io::Result<Destination> {
        let mode = match service {
            Service::ReliableDatagram if !shares_receives => uet::Mode::Rud,
            Service::OrderedDatagram if !shares_receives => uet::Mode::Rod,
            _ => {
                return Err(unsupported(
                    "Ultra Ethernet has only reliable datagrams, and no shared receives",
                ));
            }
        };
        let shared = &mut nic.shared;
        let socket = match udp::bind(shared.address) {
            Err(_)
                if !self.needs_port
                    || self.endpoints.contains_key(&shared.address.port().into()) =>
            {
                udp::bind((shared.address.ip(), 0).into())
            }
            bound => bound,
        }?;
        let address = socket.1.local;
        let security = self
            .keys
            .clone()
            .map(|keys| Security::new(keys, shared.secure_random.next()));
        self.endpoints.insert(
            address.port().into(),
            SocketEndpoint::new(socket, security, (self.profile, mode), shared),
        );
        shared.poll_fds_changed = true;
        Ok(Destination::new(address, address.port().into()))
    }

    fn on_modified(&mut self, nic: &mut Nic, number: u32, _: State) -> io::Result<()> {
        let (pair, shared) = nic.pair(number);
        if matches!(pair.state, State::Error | State::Reset) {
            self.endpoint(number).restart(pair, shared);
        }
        Ok(())
    }

    fn destroy(&mut self, nic: &mut Nic, number: u32) {
        self.endpoint(number).send_final_acks(&mut nic.shared);
        self.endpoints.remove(&number);
        nic.shared.poll_fds_changed = true;
    }

    fn post_send(&mut self, nic: &mut Nic, number: u32, send: SendWqe) -> io::Result<()> {
        let (pair, shared) = nic.pair(number);
        self.endpoint(number).post_send(pair, shared, send)
    }

    fn post_receive(&mut self, nic: &mut Nic, number: u32, receive: ReceiveWqe) -> io::Result<()> {
        let (pair, shared) = nic.pair(number);
        self.endpoint(number).post_receive(pair, shared, receive)
    }

    fn peek(
        &mut self,
        nic: &mut Nic,
        number: u32,
        receive: &ReceiveWqe,
        claims: bool,
    ) -> io::Result<Option<Completion>> {
        let (pair, shared) = nic.pair(number);
        self.endpoint(number)
            .peek(pair, shared.now(), receive, claims)
    }

    fn cancel_receive(&mut self, nic: &mut Nic, number: u32, id: u64) -> io::Result<bool> {
        let (pair, shared) = nic.pair(number);
        Ok(self.endpoint(number).cancel_receive(pair, shared, id))
    }

    fn progress(&mut self, nic: &mut Nic, is_polled: bool) {
        for (&number, endpoint) in &mut self.endpoints {
            let (pair, shared) = nic.pair(number);
            endpoint.progress(pair, shared, is_polled);
        }
    }

    fn deadline(&self) -> Time {
        self.endpoints
            .values()
            .map(SocketEndpoint::deadline)
            .min()
            .unwrap_or(Time::NEVER)
    }

    fn poll_fds(&self, poll_fds: &mut Vec<PollFd>) {
        poll_fds.extend(
            self.endpoints
                .values()
                .map(|endpoint| endpoint.rx.poll_fd()),
        );
    }

    fn rotate_keys(&mut self, keys: Keys) -> io::Result<()> {
        *self
            .keys
            .as_mut()
            .ok_or_else(|| invalid("the device was opened without keys"))? = keys.clone();
        self.endpoints
            .values_mut()
            .filter_map(|it| it.sender.security.as_mut())
            .for_each(|it| it.rotate(keys.clone()));
        Ok(())
    }
}
