//! Work requests and their completions.

use super::Destination;

/// A scatter/gather element: a range of local registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    /// The region's local key (L_Key).
    pub key: u32,
    /// The address of the first byte.
    pub address: u64,
    /// The length in bytes.
    pub length: u32,
}

impl Slice {
    /// Makes a slice from its parts. [`MemoryRegion::slice`](super::MemoryRegion::slice) works them
    /// out.
    pub fn new(key: u32, address: u64, length: u32) -> Self {
        Self {
            key,
            address,
            length,
        }
    }
}

/// A location in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remote {
    /// The region's remote key (R_Key).
    pub key: u32,
    /// The address of the first byte.
    pub address: u64,
}

impl Remote {
    /// Makes a location from the parts of the peer's
    /// [`MemoryRegion::remote`](super::MemoryRegion::remote).
    pub fn new(key: u32, address: u64) -> Self {
        Self { key, address }
    }
}

/// The function that an [`Operation::Atomic`] applies to the value in memory and the operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arithmetic {
    /// Stores the lesser of the two.
    Min,
    /// Stores the greater of the two.
    Max,
    /// Stores the sum. Integers wrap.
    Sum,
    /// Stores the product. Integers wrap.
    Product,
    /// Stores 1 if either is not 0, and otherwise 0.
    LogicalOr,
    /// Stores 1 if neither is 0, and otherwise 0.
    LogicalAnd,
    /// Stores 1 if exactly one is 0, and otherwise 0.
    LogicalXor,
    /// Stores the bitwise OR of two integers.
    BitOr,
    /// Stores the bitwise AND of two integers.
    BitAnd,
    /// Stores the bitwise XOR of two integers.
    BitXor,
    /// Leaves the value unchanged.
    Read,
    /// Stores the operand.
    Write,
    /// Stores the operand if the value has exactly these bits. The request must fetch the old
    /// value.
    SwapIfEqual(u64),
}

/// The type of the value that an [`Operation::Atomic`] works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Datatype {
    /// A signed integer of 1, 2, 4 or 8 bytes.
    Signed(u8),
    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    Unsigned(u8),
    /// A float of 4 or 8 bytes.
    Float(u8),
}

/// The operation of a [`SendRequest`]. An atomic needs an address that is a multiple of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Sends the slices into one of the peer's receives.
    Send,
    /// Writes the slices to the peer's memory.
    Write(Remote),
    /// Fills the slices from the peer's memory.
    Read(Remote),
    /// Adds to a 64-bit integer, and fetches the old value into slices of 8 bytes.
    FetchAdd(Remote, u64),
    /// Replaces a 64-bit integer if it equals `compare`, and fetches the old value into slices of 8
    /// bytes.
    CompareSwap {
        /// The location of the integer.
        target: Remote,
        /// The value that the integer must have.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// Applies any of Ultra Ethernet's atomics to one value. If the request has slices of the
    /// value's size, it fetches the old value into them.
    Atomic {
        /// The location of the value.
        target: Remote,
        /// The function to apply.
        arithmetic: Arithmetic,
        /// The type of the value and of the operand.
        datatype: Datatype,
        /// The operand, in the low bits.
        operand: u64,
    },
}

/// A work request for the send queue. Its memory is in use until it completes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SendRequest<'a> {
    /// The caller's identifier, which the completion returns (`wr_id` in verbs).
    pub id: u64,
    /// The operation to perform.
    pub operation: Operation,
    /// The scatter/gather list: up to 32 slices, with up to 1 GiB in all.
    pub slices: &'a [Slice],
    /// Inline data to send or write in place of slices. It is copied at once and needs no
    /// registration.
    pub inline: &'a [u8],
    /// Immediate data for the peer's completion. It has 32 bits on RoCE, where a write then
    /// consumes a receive, and 64 bits on Ultra Ethernet, where it does not.
    pub immediate: Option<u64>,
    /// Whether success produces a completion, as it does by default. An error always does.
    pub signaled: bool,
    /// Whether the message wakes a peer that waits only for solicited completions. Ultra Ethernet
    /// does not support it.
    pub solicited: bool,
    /// Whether the request waits for the connection's earlier reads and atomics to complete.
    pub fenced: bool,
    /// The destination of a datagram.
    pub to: Option<Destination>,
    /// The tag of an Ultra Ethernet send, which then goes only into a receive that matches it.
    pub tag: Option<u64>,
}

impl<'a> SendRequest<'a> {
    /// Makes a signaled request with no other option set.
    pub fn new(id: u64, operation: Operation, slices: &'a [Slice]) -> Self {
        Self {
            id,
            operation,
            slices,
            inline: &[],
            immediate: None,
            signaled: true,
            solicited: false,
            fenced: false,
            to: None,
            tag: None,
        }
    }
}

/// A work request for the receive queue, which takes one message.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReceiveRequest<'a> {
    /// The caller's identifier, which the completion returns (`wr_id` in verbs).
    pub id: u64,
    /// The scatter list: up to 32 slices, with up to 1 GiB in all.
    pub slices: &'a [Slice],
    /// The tag to match, on Ultra Ethernet. `None` matches only sends without a tag.
    pub tag: Option<u64>,
    /// The bits of the tag that need not match, on Ultra Ethernet.
    pub ignored: u64,
    /// The only sender to match, on Ultra Ethernet.
    pub from: Option<Destination>,
    /// The message to take in place of any that matches, from [`QueuePair::peek`](super::QueuePair::peek).
    pub claimed: Option<u64>,
}

impl<'a> ReceiveRequest<'a> {
    /// Makes a request that matches any send without a tag.
    pub fn new(id: u64, slices: &'a [Slice]) -> Self {
        Self {
            id,
            slices,
            tag: None,
            ignored: 0,
            from: None,
            claimed: None,
        }
    }
}

/// The kind of work request that a completion reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// An [`Operation::Send`] has completed.
    Send,
    /// An [`Operation::Write`] has completed.
    Write,
    /// An [`Operation::Read`] has completed.
    Read,
    /// An [`Operation::FetchAdd`] has completed.
    FetchAdd,
    /// An [`Operation::CompareSwap`] has completed.
    CompareSwap,
    /// An [`Operation::Atomic`] has completed.
    Atomic,
    /// A [`ReceiveRequest`] has completed.
    Receive,
    /// A peer's write with immediate data has arrived. On Ultra Ethernet the completion's `id` is
    /// 0.
    RemoteWrite,
}

/// The status of a completion. On a connection, any error puts the queue pair in its error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The request succeeded. On iWARP, UC and UD, that means only that a send or write has left.
    Success,
    /// The request was flushed, because the queue pair is in its error state.
    Flushed,
    /// The message was longer than the receive.
    TooLong,
    /// The request's memory was deregistered while it was outstanding.
    LocalProtection,
    /// The peer refused the R_Key, the address range or the access right.
    RemoteAccess,
    /// One end found the other's request invalid, or had no resources for it.
    InvalidRequest,
    /// The peer had no receive posted, and the RNR retries ran out.
    ReceiverNotReady,
    /// The peer did not answer, and the retries ran out.
    RetriesExceeded,
}

/// A work completion (CQE).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The `id` of the work request.
    pub id: u64,
    /// Success, or the completion error.
    pub status: Status,
    /// The kind of work request.
    pub work: Work,
    /// The length of the message in bytes.
    pub length: u32,
    /// The number of the local queue pair.
    pub queue_pair: u32,
    /// The immediate data that the peer sent.
    pub immediate: Option<u64>,
    /// The tag of the send that was received.
    pub tag: Option<u64>,
    /// The sender of a datagram.
    pub source: Option<Destination>,
}

impl Completion {
    pub(super) fn new(id: u64, work: Work, status: Status, length: u32, queue_pair: u32) -> Self {
        Self {
            id,
            status,
            work,
            length,
            queue_pair,
            immediate: None,
            tag: None,
            source: None,
        }
    }
}

impl Operation {
    pub(super) fn work(&self) -> Work {
        match self {
            Self::Send => Work::Send,
            Self::Write(_) => Work::Write,
            Self::Read(_) => Work::Read,
            Self::FetchAdd(..) => Work::FetchAdd,
            Self::CompareSwap { .. } => Work::CompareSwap,
            Self::Atomic { .. } => Work::Atomic,
        }
    }

    /// Returns whether the operation writes a result into its slices, as reads and atomics do.
    pub(super) fn fetches(&self) -> bool {
        !matches!(self, Self::Send | Self::Write(_))
    }
}
