//! Registered memory.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::engine::{Handle, Region, invalid};
use super::{Access, ProtectionDomain, Remote, Slice};

/// Registered memory, which work requests and peers name by key. Dropping it ends all access at
/// once.
///
/// Peers may change it at any time, so it is never lent out: bytes are copied in and out.
#[derive(Debug)]
pub struct MemoryRegion {
    handle: Arc<Handle>,
    key: u32,
    address: u64,
    length: usize,
}

impl ProtectionDomain {
    /// Allocates and registers `length` bytes of zeros. Their addresses count from 0.
    pub fn register(&self, length: usize, access: Access) -> io::Result<MemoryRegion> {
        Ok(self.insert(Region::allocate(self.number, length, access)?, 0, length))
    }

    /// Registers memory that the caller owns. Requests and peers know its first byte as `address`.
    ///
    /// # Safety
    ///
    /// Until the region is dropped, the bytes must stay valid to read, and to write if `access` has a right to
    /// write or [`MemoryRegion::write`] is called. Any thread may use them while work or a peer does, so no
    /// reference to those bytes may exist then.
    pub unsafe fn register_foreign(
        &self,
        start: *mut u8,
        length: usize,
        address: u64,
        access: Access,
    ) -> io::Result<MemoryRegion> {
        if (start.is_null() && length > 0) || address.checked_add(length as u64).is_none() {
            return Err(invalid("the memory is null, or its addresses wrap around"));
        }
        // SAFETY: the caller makes the promise that `Region::borrow` needs.
        Ok(self.insert(
            unsafe { Region::borrow(self.number, start, length, address, access) },
            address,
            length,
        ))
    }

    fn insert(&self, region: Region, address: u64, length: usize) -> MemoryRegion {
        let shared = &mut self.handle.lock().nic.shared;
        let key = shared.regions.insert(region, &mut shared.secure_random);
        MemoryRegion {
            handle: self.handle.clone(),
            key,
            address,
            length,
        }
    }
}

impl MemoryRegion {
    /// Returns the scatter/gather element for this range of the region.
    ///
    /// # Panics
    ///
    /// If the range is not inside the region, or has 4 GiB or more.
    pub fn slice(&self, bytes: Range<usize>) -> Slice {
        assert!(
            bytes.start <= bytes.end && bytes.end <= self.length,
            "{bytes:?} is outside the region"
        );
        let length = bytes
            .len()
            .try_into()
            .expect("a slice is shorter than 4 GiB");
        Slice {
            key: self.key,
            address: self.address + bytes.start as u64,
            length,
        }
    }

    /// Returns the R_Key and address by which a peer reaches the byte at `offset`. The key is
    /// unpredictable.
    pub fn remote(&self, offset: usize) -> Remote {
        Remote {
            key: self.key,
            address: self.address.wrapping_add(offset as u64),
        }
    }

    /// Returns how many writes of Ultra Ethernet peers the region has taken. An atomic that fetches
    /// nothing counts as one.
    pub fn remote_writes(&self) -> u64 {
        self.handle
            .lock()
            .nic
            .shared
            .regions
            .remote_writes(self.key)
            .map_or(0, |count| *count)
    }

    /// Copies the region's bytes from `offset` on into `bytes`.
    ///
    /// # Panics
    ///
    /// If the range is not inside the region.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let is_inside = self
            .handle
            .lock()
            .nic
            .shared
            .regions
            .copy_out(self.remote(offset), bytes);
        assert!(
            is_inside,
            "{} bytes from {offset} are outside the region",
            bytes.len()
        );
    }

    /// Copies `bytes` into the region from `offset` on.
    ///
    /// # Panics
    ///
    /// If the range is not inside the region.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let is_inside = self
            .handle
            .lock()
            .nic
            .shared
            .regions
            .copy_in(self.remote(offset), bytes);
        assert!(
            is_inside,
            "{} bytes from {offset} are outside the region",
            bytes.len()
        );
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        self.handle.lock().nic.shared.regions.remove(self.key);
    }
}
