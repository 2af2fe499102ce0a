//! Asks the processor to fetch memory that is about to be used. A large table's entries are spread
//! over more memory than its cache holds, and a row would otherwise wait for each in turn.

/// Starts to fetch the cache line that `value` starts in.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    safe_arch::prefetch_t0(value);
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
