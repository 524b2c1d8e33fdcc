//! Keeps a long-lived process as small as what it holds.

/// Making a catalog or a plan takes several times the memory that it keeps, and glibc would hold on to all of it.
#[allow(unsafe_code, reason = "no crate wraps this call")]
pub(crate) fn return_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and only releases pages that the allocator knows to be free.
    unsafe {
        libc::malloc_trim(0);
    }
}
