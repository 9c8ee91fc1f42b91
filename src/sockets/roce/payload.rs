//! Moves one packet between a queue pair's memory and the socket.

use super::codec;
use super::qp::Arrival;
use crate::shared::transport::ib::{Opcode, Packet, Place};
use crate::shared::units::Span;
use crate::shared::wire::rdma::Deth;
use crate::shared::wire::socket;
use crate::sockets::engine::udp::UdpSender;
use crate::sockets::engine::{QpContext, Shared};
use crate::sockets::{Destination, Status, Work};

/// The bytes at the start of a UD receive that take the GRH or the IP header.
pub(super) const ROUTE_HEADER_BYTES: u32 = 40;

/// Queues one packet. Returns false if the memory of its payload is gone.
pub(super) fn emit(
    pair: &QpContext,
    shared: &mut Shared,
    tx: &mut UdpSender,
    (packet, echoes_mark): (&Packet, bool),
    payload: Place,
) -> bool {
    let ends_send = match packet.opcode {
        Opcode::Send(position) | Opcode::Write(position) => position.ends(),
        opcode => opcode == Opcode::Datagram,
    };
    let send = pair.send_at(payload).filter(|_| ends_send);
    let Some(to) = send.and_then(|send| send.to).or(pair.attributes.peer) else {
        return true;
    };
    let immediate = send
        .and_then(|send| send.immediate)
        .map(|value| value as u32);
    let delay = Span::from_seconds(pair.attributes.not_ready_delay.as_secs_f64().min(1.0));
    let mut headers = codec::headers(packet, pair.service, to.queue_pair, immediate, delay);
    headers.bth.solicited = send.is_some_and(|send| send.solicited);
    headers.bth.becn = echoes_mark;
    headers.deth = Some(Deth {
        queue_key: to.queue_key,
        source_queue_pair: pair.address.queue_pair,
    });
    if packet.opcode == Opcode::Notification {
        return codec::send_cnp((tx, shared), to);
    }
    let length = packet.length.into();
    codec::send(
        (tx, shared),
        to.address,
        headers,
        length,
        |regions, bytes| {
            pair.visit(regions, (payload, length), false, |piece| {
                piece.append_to(bytes)
            })
        },
    )
}

/// Completes the receive WQE that a message has filled.
pub(super) fn deliver(
    pair: &mut QpContext,
    shared: &mut Shared,
    arrival: &Arrival<'_>,
    length: u32,
) {
    let Some(receive) = pair.receiving.take() else {
        return;
    };
    let mut completion = pair.received(&receive, Status::Success, length);
    completion.immediate = arrival.headers.immediate.map(u64::from);
    if matches!(arrival.packet.opcode, Opcode::Write(_)) {
        completion.work = Work::RemoteWrite;
    }
    if let Some(Deth {
        queue_key,
        source_queue_pair,
    }) = arrival.headers.deth
    {
        let header = socket::route_header(arrival.from.ip(), shared.address.ip(), arrival.size);
        if !receive.buffer.store(&shared.regions, 0, &header) {
            completion.status = Status::TooLong;
        }
        completion.length += ROUTE_HEADER_BYTES;
        completion.source = Some(Destination {
            address: arrival.from,
            queue_pair: source_queue_pair,
            queue_key,
        });
    }
    shared.complete(
        pair.receive_completions,
        completion,
        arrival.headers.bth.solicited,
    );
}
