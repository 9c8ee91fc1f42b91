//! The table of registered memory. Every access goes through its checks, under the device's lock.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use rustc_hash::FxHashMap;

use super::SecureRandom;
use super::invalid;
use crate::sockets::{Access, Remote, Slice};

const MAX_SLICES: usize = 32;
/// The longest message, in bytes.
const MAX_MESSAGE: u64 = 1 << 30;

/// A registered range of memory. Requests name its first byte by `address`.
pub(in crate::sockets) struct Region {
    domain: u32,
    start: *mut u8,
    length: usize,
    address: u64,
    access: Access,
    /// The layout of the allocation, if the region owns its memory and must free it.
    layout: Option<Layout>,
    /// The writes of Ultra Ethernet peers that have been carried out.
    remote_writes: u64,
}

// SAFETY: the region owns the memory, or the caller of `register_foreign` lent it for use by any
// thread.
unsafe impl Send for Region {}

impl Region {
    pub fn allocate(domain: u32, length: usize, access: Access) -> io::Result<Self> {
        let layout =
            Layout::from_size_align(length.max(1), 8).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the layout is not empty.
        match unsafe { alloc::alloc_zeroed(layout) } {
            start if start.is_null() => Err(io::ErrorKind::OutOfMemory.into()),
            start => Ok(Self {
                domain,
                start,
                length,
                address: 0,
                access,
                layout: Some(layout),
                remote_writes: 0,
            }),
        }
    }

    /// # Safety
    ///
    /// The caller must keep the promise of `ProtectionDomain::register_foreign`.
    pub unsafe fn borrow(
        domain: u32,
        start: *mut u8,
        length: usize,
        address: u64,
        access: Access,
    ) -> Self {
        Self {
            domain,
            start,
            length,
            address,
            access,
            layout: None,
            remote_writes: 0,
        }
    }

    fn piece(&self, address: u64, length: usize) -> Option<IoVec<'_>> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        let is_inside = offset.checked_add(length)? <= self.length;
        is_inside.then(|| IoVec {
            start: self.start.wrapping_add(offset),
            length,
            region: PhantomData,
        })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: the memory was allocated with this layout, and no `IoVec` outlives the
            // region.
            unsafe { alloc::dealloc(self.start, layout) }
        }
    }
}

/// A pointer and a length that have passed the access checks. It is no slice, because the
/// application may use the memory at the same time. It may be written only if it was looked up with
/// a right to write.
#[derive(Clone, Copy)]
pub(in crate::sockets) struct IoVec<'a> {
    start: *mut u8,
    length: usize,
    region: PhantomData<&'a [u8]>,
}

impl<'a> IoVec<'a> {
    /// Wraps bytes that may only be read.
    pub fn of(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr().cast_mut(),
            length: bytes.len(),
            region: PhantomData,
        }
    }

    pub fn of_mut(bytes: &'a mut [u8]) -> Self {
        Self {
            start: bytes.as_mut_ptr(),
            length: bytes.len(),
            region: PhantomData,
        }
    }

    pub fn len(self) -> usize {
        self.length
    }

    pub fn skip(self, bytes: usize) -> Self {
        let bytes = bytes.min(self.length);
        Self {
            start: self.start.wrapping_add(bytes),
            length: self.length - bytes,
            ..self
        }
    }

    pub fn as_iovec(self) -> libc::iovec {
        libc::iovec {
            iov_base: self.start.cast(),
            iov_len: self.length,
        }
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.length);
        // SAFETY: the range is valid to read, and the room for it was just reserved.
        unsafe {
            self.start
                .copy_to_nonoverlapping(bytes.as_mut_ptr().add(bytes.len()), self.length);
            bytes.set_len(bytes.len() + self.length);
        }
    }

    /// Fills the range from the front of `bytes`, and advances `bytes`.
    pub fn fill(self, bytes: &mut &[u8]) {
        let (ours, rest) = bytes.split_at(self.length);
        *bytes = rest;
        let Some((last, most)) = ours.split_last() else {
            return;
        };
        // SAFETY: the range is valid to write, and no reference to it exists. Programs poll a
        // message's last byte to see it arrive, so that byte is stored last.
        unsafe {
            self.start.copy_from(most.as_ptr(), most.len());
            AtomicU8::from_ptr(self.start.add(most.len()))
                .store(*last, std::sync::atomic::Ordering::Release);
        }
    }

    /// Returns whether the range has the size and alignment that [`Self::update`] needs.
    pub fn is_word(self) -> bool {
        matches!(self.length, 1 | 2 | 4 | 8) && self.start.addr().is_multiple_of(self.length)
    }

    /// Changes a word with a CPU atomic, and returns its old value.
    pub fn update(self, change: impl Fn(u64) -> u64) -> u64 {
        assert!(self.is_word());
        macro_rules! update {
            ($atomic:ty) => {
                // SAFETY: the range is valid to write, and has this size and alignment.
                unsafe { <$atomic>::from_ptr(self.start.cast()) }
                    .update(SeqCst, SeqCst, |value| change(value.into()) as _)
                    .into()
            };
        }
        match self.length {
            1 => update!(AtomicU8),
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            _ => update!(AtomicU64),
        }
    }
}

/// The memory regions of a device, by key.
#[derive(Default)]
pub(in crate::sockets) struct Regions(FxHashMap<u32, Region>);

impl Regions {
    /// Registers a region under a random key. A key is never 0 and has its top bit clear, because
    /// drivers use that bit for their own names of memory.
    pub fn insert(&mut self, region: Region, secure_random: &mut SecureRandom) -> u32 {
        loop {
            let key = secure_random.next() >> 1;
            if key != 0 && !self.0.contains_key(&key) {
                self.0.insert(key, region);
                return key;
            }
        }
    }

    pub fn remove(&mut self, key: u32) {
        self.0.remove(&key);
    }

    pub fn remote_writes(&mut self, key: u32) -> Option<&mut u64> {
        self.0.get_mut(&key).map(|region| &mut region.remote_writes)
    }

    pub fn has(&self, key: u32) -> bool {
        self.0.contains_key(&key)
    }

    /// Looks up a range that is in `domain` and grants `needs`. An empty range needs no valid key.
    pub fn find(&self, domain: u32, at: Remote, length: usize, needs: Access) -> Option<IoVec<'_>> {
        if length == 0 {
            return Some(IoVec::of(&[]));
        }
        let region = self
            .0
            .get(&at.key)
            .filter(|it| it.domain == domain && it.access.contains(needs))?;
        region.piece(at.address, length)
    }

    fn owned(&self, at: Remote, length: usize) -> Option<IoVec<'_>> {
        self.0.get(&at.key)?.piece(at.address, length)
    }

    pub fn copy_in(&self, at: Remote, mut bytes: &[u8]) -> bool {
        self.owned(at, bytes.len())
            .map(|piece| piece.fill(&mut bytes))
            .is_some()
    }

    pub fn copy_out(&self, at: Remote, bytes: &mut [u8]) -> bool {
        let Some(piece) = self.owned(at, bytes.len()) else {
            return false;
        };
        // SAFETY: the range is valid to read, and as long as `bytes`.
        unsafe { piece.start.copy_to(bytes.as_mut_ptr(), piece.length) };
        true
    }
}

/// The scatter/gather list or the inline data of a WQE, addressed as one run of bytes.
pub(in crate::sockets) struct SgList {
    slices: Vec<Slice>,
    inline: Vec<u8>,
    domain: u32,
    needs: Access,
    pub length: u32,
}

impl SgList {
    pub fn new(
        slices: &[Slice],
        regions: &Regions,
        domain: u32,
        needs: Access,
    ) -> io::Result<Self> {
        let length: u64 = slices.iter().map(|slice| u64::from(slice.length)).sum();
        if slices.len() > MAX_SLICES || length > MAX_MESSAGE {
            return Err(invalid("a request may have 32 slices, with 1 GiB in all"));
        }
        let buffer = Self {
            slices: slices.to_vec(),
            inline: Vec::new(),
            domain,
            needs,
            length: length as u32,
        };
        if buffer.visit(regions, 0, length as usize, |_| {}) {
            Ok(buffer)
        } else {
            Err(invalid(
                "a slice is not in this domain's registered memory, or may not be written",
            ))
        }
    }

    pub fn inline(bytes: &[u8]) -> io::Result<Self> {
        if bytes.len() as u64 > MAX_MESSAGE {
            return Err(invalid("a request may have 1 GiB"));
        }
        let length = bytes.len() as u32;
        Ok(Self {
            slices: Vec::new(),
            inline: bytes.to_vec(),
            domain: 0,
            needs: Access::NONE,
            length,
        })
    }

    /// Calls `each` for every part of this range. Returns false if the range is out of bounds, or
    /// no longer registered.
    pub fn visit<'a>(
        &'a self,
        regions: &'a Regions,
        mut offset: usize,
        mut length: usize,
        mut each: impl FnMut(IoVec<'a>),
    ) -> bool {
        if !self.inline.is_empty() {
            return self
                .inline
                .get(offset..offset + length)
                .map(IoVec::of)
                .map(each)
                .is_some();
        }
        for slice in &self.slices {
            let skipped = offset.min(slice.length as usize);
            let taken = length.min(slice.length as usize - skipped);
            offset -= skipped;
            length -= taken;
            let at = Remote {
                key: slice.key,
                address: slice.address.wrapping_add(skipped as u64),
            };
            match regions.find(self.domain, at, taken, self.needs) {
                Some(piece) if taken > 0 => each(piece),
                Some(_) => {}
                None => return false,
            }
        }
        length == 0
    }

    pub fn is_writable(&self) -> bool {
        self.needs == Access::LOCAL_WRITE
    }

    pub fn store(&self, regions: &Regions, offset: usize, mut bytes: &[u8]) -> bool {
        self.is_writable()
            && self.visit(regions, offset, bytes.len(), |piece| piece.fill(&mut bytes))
    }
}
