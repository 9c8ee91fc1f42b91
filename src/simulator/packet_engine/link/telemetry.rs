//! In-band telemetry: what a switch writes into each data packet as it leaves.

use super::Port;
use crate::shared::topology::{End, NodeId, PortId};
use crate::shared::units::Time;
use crate::simulator::packet_engine::extension::Extensions;
use crate::simulator::packet_engine::packet::Packet;

#[derive(Clone, Copy)]
pub(super) struct Telemetry {
    pub node: NodeId,
    /// The records that fit in a packet, or 0 if this node writes none.
    pub room: usize,
}

impl Telemetry {
    /// Call it before the packet is charged to its port. `queued` bytes wait behind it.
    #[inline(always)]
    pub fn write(
        self,
        extensions: &Extensions,
        now: Time,
        (id, port): (PortId, &Port),
        packet: &Packet,
        queued: u64,
    ) {
        if packet.is(Packet::DATA)
            && let Some(extension) = extensions.of(packet)
        {
            let end = End {
                node: self.node,
                port: id,
            };
            extension.add_hop(
                self.room,
                end,
                now,
                port.byte_time.as_gbps(),
                [port.bytes, queued],
            );
        }
    }
}
