//! Hints to the processor's cache. They change nothing but speed.

const LINE_BYTES: usize = 64;

/// Starts to load a slice, or of each item that spans several lines the first.
#[inline(always)]
pub(super) fn prefetch<T>(items: &[T]) {
    let stride = (LINE_BYTES / size_of::<T>()).max(1);
    let mut index = 0;
    while index < items.len() {
        prefetch_index::prefetch_index(items, index);
        index += stride;
    }
}
