//! Receives that do more than take one message: `FI_PEEK`, `FI_CLAIM`, `FI_DISCARD`, `FI_MULTI_RECV` and `fi_cancel`.

use std::sync::Arc;

use libc::EINVAL;
use rdmalab::verbs::{Destination, ReceiveRequest};

use super::endpoint::Ep;
use super::requests::{Pending, Requests, fill};
use crate::boundary::*;
use crate::sys::libfabric::*;

/// A buffer that takes one message after another.
pub struct MultiReceive {
    /// The request of the whole buffer. Its entry's `buf` and `len` shrink to the part that is left.
    pub left: Pending,
    pub from: Option<Destination>,
    /// The bytes that messages have taken.
    pub used: usize,
}

impl Requests {
    /// Posts a receive, or does what its flags ask for instead.
    pub fn receive(
        &mut self,
        mut request: ReceiveRequest<'_>,
        mut pending: Pending,
        flags: u64,
    ) -> CResult {
        let endpoint = self
            .endpoints
            .get_mut(&pending.queue_pair)
            .ok_or(Errno(EINVAL))?;
        let has = |flag| flags & flag != 0;
        let context = pending.entry.op_context as usize;
        require(!has(FI_DISCARD) || has(FI_PEEK | FI_CLAIM), FI_EBADFLAGS)?;
        if has(FI_MULTI_RECV) && request.tag.is_none() {
            require(pending.regions.len() == 1, EINVAL)?;
            pending.entry.flags |= FI_MULTI_RECV;
            endpoint.multi_receives.push_back(MultiReceive {
                left: pending,
                from: request.from,
                used: 0,
            });
            return Ok(());
        }
        if has(FI_PEEK) {
            let Some(found) = endpoint.pair.peek(request, has(FI_CLAIM | FI_DISCARD))? else {
                let tag = request.tag.unwrap_or(0);
                endpoint.report(
                    fi_cq_err_entry {
                        err: libc::ENOMSG,
                        prov_errno: libc::ENOMSG,
                        tag,
                        len: 0,
                        ..pending.entry
                    },
                    None,
                );
                return Ok(());
            };
            // A peek tells the whole length, and copies no data.
            let entry = fi_cq_err_entry {
                len: usize::MAX,
                ..pending.entry
            };
            endpoint.report(fill(entry, &found), Some(&found));
            if !has(FI_DISCARD) {
                endpoint
                    .claims
                    .extend(has(FI_CLAIM).then_some((context, found.id)));
                return Ok(());
            }
            request.claimed = Some(found.id);
            pending.is_reported = false;
            // The message is gone for the program, so no counter sees it.
            pending.entry.flags = 0;
        } else if has(FI_CLAIM) {
            request.claimed = Some(*endpoint.claims.get(&context).ok_or(Errno(EINVAL))?);
        }
        if has(FI_DISCARD) {
            request.slices = &[];
            pending.discards = true;
        }
        endpoint.pair.post_receive(request)?;
        if has(FI_CLAIM) {
            endpoint.claims.remove(&context);
        }
        self.add(pending);
        Ok(())
    }

    /// Gives each message that waits its place in a buffer of `FI_MULTI_RECV`.
    pub fn fill_multi_receives(&mut self) {
        for endpoint in self.endpoints.values_mut() {
            let mut index = 0;
            while let Some(buffer) = endpoint.multi_receives.get_mut(index) {
                let mut request = ReceiveRequest::new(self.last_id + 1, &[]);
                request.from = buffer.from;
                let Ok(Some(message)) = endpoint.pair.peek(request, true) else {
                    index += 1;
                    continue;
                };
                let left = &mut buffer.left;
                let length = left.entry.len.min(message.length as usize);
                let slices = [left.regions[0].slice(buffer.used..buffer.used + length)];
                let part = Pending {
                    entry: fi_cq_err_entry {
                        len: length,
                        ..left.entry
                    },
                    regions: left.regions.clone(),
                    ..*left
                };
                buffer.used += length;
                left.entry.buf = left.entry.buf.wrapping_byte_add(length);
                left.entry.len -= length;
                if left.entry.len < endpoint.least_room.max(1) {
                    endpoint.multi_receives.remove(index);
                }
                request.slices = &slices;
                request.claimed = Some(message.id);
                if endpoint.pair.post_receive(request).is_ok() {
                    self.last_id += 1;
                    self.pending.insert(self.last_id, part);
                } else {
                    endpoint.report(
                        fi_cq_err_entry {
                            err: libc::ENOBUFS,
                            ..part.entry
                        },
                        Some(&message),
                    );
                }
            }
        }
    }
}

/// Cancels the receive that has this context, unless a message has matched it. Sends cannot be cancelled.
pub extern "C" fn cancel(ep: &Ep, context: Opaque) -> isize {
    or_negative(|| {
        let requests = &mut *lock(&ep.core.requests);
        let number = ep.pair.number();
        let endpoint = requests.endpoints.get_mut(&number).ok_or(Errno(EINVAL))?;
        let is_named = |it: &Pending| {
            it.queue_pair == number
                && it.entry.op_context == context
                && it.entry.flags & FI_RECV != 0
        };
        let index = endpoint
            .multi_receives
            .iter()
            .position(|it| is_named(&it.left));
        if let Some(MultiReceive { left, .. }) =
            index.and_then(|index| endpoint.multi_receives.remove(index))
        {
            let mut entry = fi_cq_err_entry {
                err: libc::ECANCELED,
                len: 0,
                ..left.entry
            };
            // A message that is still arriving gives the buffer back when it completes.
            if Arc::strong_count(&left.regions[0]) > 1 {
                entry.flags &= !FI_MULTI_RECV;
            }
            endpoint.report(entry, None);
            return Ok(());
        }
        for (&id, _) in requests.pending.iter().filter(|(_, it)| is_named(it)) {
            if ep.pair.cancel_receive(id)? {
                break;
            }
        }
        // A request that is too far along completes as usual, which is no error.
        Ok(())
    })
}
