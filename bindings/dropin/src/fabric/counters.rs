//! Completion counters, and the poll sets that watch them and completion queues.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use libc::{EINVAL, ENOSYS};

use super::domain::Domain;
use super::queue::Cq;
use super::requests::DomainState;
use super::{Table, check_wait_object, close, head, open_object, timeout};
use crate::boundary::*;
use crate::sys::libfabric::*;

/// The operations that have succeeded, and those that have failed.
#[derive(Default)]
pub struct Counts([AtomicU64; 2]);

impl Counts {
    pub fn add(&self, has_failed: bool, count: u64) {
        self.0[usize::from(has_failed)].fetch_add(count, SeqCst);
    }

    fn get(&self) -> [u64; 2] {
        self.0.each_ref().map(|count| count.load(SeqCst))
    }
}

#[repr(C)]
pub struct Counter {
    c: fid_cntr,
    core: Arc<DomainState>,
    pub counts: Arc<Counts>,
}

pub unsafe extern "C" fn open(
    domain: &Domain,
    requested: &fi_cntr_attr,
    counter: *mut *mut Counter,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<Counter>
        })
    });
    static OPS: Table<fi_ops_cntr> = Table::new(|| {
        table!(fi_ops_cntr {
            read: read::<0>,
            readerr: read::<1>,
            add: add::<0>,
            adderr: add::<1>,
            set: set::<0>,
            seterr: set::<1>,
            wait: wait,
        })
    });
    open_object(counter, || {
        check_wait_object(requested.wait_obj)?;
        require(
            requested.events == FI_CNTR_EVENTS_COMP && requested.flags == 0,
            ENOSYS,
        )?;
        Ok(Counter {
            c: fid_cntr {
                fid: head(FI_CLASS_CNTR, context, &BASE),
                ops: OPS.get(),
            },
            core: domain.core.clone(),
            counts: Arc::default(),
        })
    })
}

impl Counter {
    fn poll(&self) -> [u64; 2] {
        let _ = guard(|| {
            self.core.poll();
            Ok(())
        });
        self.counts.get()
    }
}

/// In this function and the next two, `WHICH` is 0 for successes and 1 for failures.
extern "C" fn read<const WHICH: usize>(counter: &Counter) -> u64 {
    counter.poll()[WHICH]
}

extern "C" fn add<const WHICH: usize>(counter: &Counter, value: u64) -> c_int {
    counter.counts.add(WHICH == 1, value);
    0
}

extern "C" fn set<const WHICH: usize>(counter: &Counter, value: u64) -> c_int {
    // What has completed until now must not be added to the new value.
    counter.poll();
    counter.counts.0[WHICH].store(value, SeqCst);
    0
}

extern "C" fn wait(counter: &Counter, threshold: u64, milliseconds: c_int) -> c_int {
    let mut counts = counter.counts.get();
    let failed_before = counts[1];
    let has_ended = counter.core.wait_until(timeout(milliseconds), || {
        if counts[0] < threshold {
            counts = counter.poll();
        }
        counts[0] >= threshold || counts[1] != failed_before
    });
    if counts[0] >= threshold {
        0
    } else if has_ended {
        -FI_EAVAIL
    } else {
        -libc::ETIMEDOUT
    }
}

#[repr(C)]
pub struct PollSet {
    c: fid_poll,
    core: Arc<DomainState>,
    /// The address of each queue and counter, with the counts that a poll has last reported.
    members: Mutex<Vec<(usize, [u64; 2])>>,
}

pub unsafe extern "C" fn open_poll_set(
    domain: &Domain,
    _: Opaque,
    set: *mut *mut PollSet,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<PollSet>
        })
    });
    static OPS: Table<fi_ops_poll> = Table::new(|| {
        table!(fi_ops_poll {
            poll: poll,
            poll_add: add_member,
            poll_del: remove_member
        })
    });
    open_object(set, || {
        Ok(PollSet {
            c: fid_poll {
                fid: head(FI_CLASS_POLL, std::ptr::null_mut(), &BASE),
                ops: OPS.get(),
            },
            core: domain.core.clone(),
            members: Mutex::default(),
        })
    })
}

unsafe extern "C" fn add_member(set: &PollSet, member: *const fid) -> isize {
    or_negative(|| {
        require(
            matches!(non_null(member)?.fclass, FI_CLASS_CQ | FI_CLASS_CNTR),
            EINVAL,
        )?;
        lock(&set.members).push((member as usize, [0; 2]));
        Ok(())
    })
}

extern "C" fn remove_member(set: &PollSet, member: *const fid) -> c_int {
    lock(&set.members).retain(|(address, _)| *address != member as usize);
    0
}

/// Writes the contexts of the queues that have entries, and of the counters that have changed.
unsafe extern "C" fn poll(set: &PollSet, contexts: *mut Opaque, room: c_int) -> c_int {
    let found = guard(|| {
        set.core.poll();
        let mut found = 0;
        for (address, reported) in lock(&set.members).iter_mut() {
            let member = *address as *const fid;
            let has_news = match (*member).fclass {
                _ if found >= room => break,
                FI_CLASS_CQ => !lock(&(*member.cast::<Cq>()).entries).is_empty(),
                _ => {
                    let counts = (*member.cast::<Counter>()).counts.get();
                    std::mem::replace(reported, counts) != counts
                }
            };
            if has_news {
                contexts.add(found as usize).write((*member).context);
                found += 1;
            }
        }
        Ok(found)
    });
    found.unwrap_or_else(|error| -error.0)
}
