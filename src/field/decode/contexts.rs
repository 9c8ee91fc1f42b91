//! Counters for both directions of one Ultra Ethernet packet delivery context (PDC).

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use crate::shared::wire::Envelope;
use crate::shared::wire::ip::Ip;
use crate::shared::wire::uet::{Pds, Ses};

/// The SES opcodes of a plain and a tagged deferrable send.
const DEFERRABLE: [u8; 2] = [8, 11];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Key {
    pub initiator: IpAddr,
    pub target: IpAddr,
    /// The UDP ports of the initiator and the target, if they share an address. Between hosts a source
    /// port is only entropy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<[u16; 2]>,
    /// The initiator's PDC id. The RUDI and UUD modes have no PDC.
    pub context: Option<u16>,
}

impl Key {
    /// Finds a packet's context. A target may also send requests on it, such as the responses to reads,
    /// which the initiator then answers.
    pub(super) fn of(
        Envelope { ip, udp, .. }: &Envelope,
        pds: &Pds,
        known: &BTreeMap<Self, Context>,
    ) -> Self {
        let refuses_rudi =
            matches!(pds.kind, Pds::NACK | Pds::EXTENDED_NACK) && pds.flags & Pds::FOR_RUDI != 0;
        let has_context = pds.has_context() && !refuses_rudi;
        let is_local = ip.source == ip.destination;
        let from_initiator = Self {
            initiator: ip.source,
            target: ip.destination,
            ports: is_local.then_some([udp.source_port, udp.destination_port]),
            context: has_context.then_some(pds.source),
        };
        let from_target = Self {
            initiator: ip.destination,
            target: ip.source,
            ports: is_local.then_some([udp.destination_port, udp.source_port]),
            context: has_context.then_some(pds.destination),
        };
        let is_answer = match pds.kind {
            Pds::CONTROL => matches!(pds.next, Pds::CREDIT | Pds::CLOSE_REQUEST),
            kind => matches!(kind, Pds::RUDI_RESPONSE | Pds::ACK..=Pds::EXTENDED_NACK),
        };
        let (usual, other, target_id) = if is_answer {
            (from_target, from_initiator, pds.destination)
        } else {
            (from_initiator, from_target, pds.source)
        };
        let is_backwards = has_context
            && (is_answer || pds.flags & Pds::SYN == 0)
            && !known.contains_key(&usual)
            && known
                .get(&other)
                .is_some_and(|it| it.target_id.is_none_or(|id| id == target_id));
        if is_backwards { other } else { usual }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Context {
    #[serde(flatten)]
    pub key: Key,
    pub mode: Option<&'static str>,
    /// The number of request packets, whether whole or trimmed.
    pub packets: u64,
    /// The number of messages. This and `bytes` count only first transmissions, at their size
    /// before any trimming. A deferred send counts only when it restarts.
    pub messages: u64,
    pub bytes: u64,
    pub acks: u64,
    pub nacks: u64,
    pub retransmissions: u64,
    pub trimmed: u64,
    pub marked: u64,
    pub control: u64,
    /// The number of SES responses with each return code that refuses a request.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refusals: BTreeMap<String, u64>,
    /// The target's PDC id, once it has answered.
    #[serde(skip)]
    target_id: Option<u16>,
    /// The PSN, messages and bytes of each packet of a deferrable send. Keys of 16 bits bound the memory.
    #[serde(skip)]
    deferrable: BTreeMap<u16, (u32, u64, u64)>,
}

impl Context {
    pub(super) fn new(key: Key) -> Self {
        Self {
            key,
            mode: None,
            packets: 0,
            messages: 0,
            bytes: 0,
            acks: 0,
            nacks: 0,
            retransmissions: 0,
            trimmed: 0,
            marked: 0,
            control: 0,
            refusals: BTreeMap::new(),
            target_id: None,
            deferrable: BTreeMap::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        envelope: &Envelope,
        pds: &Pds,
        ses: Option<&Ses>,
        payload: usize,
    ) {
        self.trimmed += u64::from(envelope.trimmed_to.is_some());
        self.marked += u64::from(envelope.ip.ecn == Ip::CONGESTION_EXPERIENCED);
        if let Some(name) = ses.and_then(Ses::refusal) {
            *self.refusals.entry(name).or_default() += 1;
        }
        if matches!(pds.kind, Pds::ACK..=Pds::EXTENDED_ACK)
            && self.key.context == Some(pds.destination)
        {
            self.target_id.get_or_insert(pds.source);
        }
        match pds.kind {
            Pds::RUDI_RESPONSE | Pds::ACK..=Pds::EXTENDED_ACK => self.acks += 1,
            Pds::NACK | Pds::EXTENDED_NACK => self.nacks += 1,
            Pds::CONTROL => self.control += 1,
            _ => {
                self.packets += 1;
                self.mode = self.mode.or(pds.name());
                let opcode = ses
                    .filter(|ses| ses.form <= Ses::REQUEST)
                    .map(|ses| ses.opcode);
                if pds.flags & Pds::RETRANSMITTED != 0 {
                    self.retransmissions += 1;
                    // A deferred send fills its PSNs with no-ops, and later sends all its bytes again.
                    if opcode == Some(Ses::NO_OP)
                        && let Some((psn, messages, bytes)) =
                            self.deferrable.remove(&(pds.psn as u16))
                        && psn == pds.psn
                    {
                        self.messages -= messages;
                        self.bytes -= bytes;
                    }
                } else {
                    let (messages, bytes) = (
                        u64::from(ses.is_some_and(Ses::ends_request)),
                        payload as u64,
                    );
                    self.messages += messages;
                    self.bytes += bytes;
                    if opcode.is_some_and(|opcode| DEFERRABLE.contains(&opcode)) {
                        self.deferrable
                            .insert(pds.psn as u16, (pds.psn, messages, bytes));
                    }
                }
            }
        }
    }
}
