//! Support for a statically linked glibc, which the agent has so that it runs on any machine.

/// Whether this program is statically linked.
pub(crate) fn is_static() -> bool {
    // `AT_BASE` is the address of the dynamic loader, or 0 if there is none.
    // SAFETY: `getauxval` only reads what the kernel has passed to the process.
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    unsafe {
        libc::getauxval(libc::AT_BASE) == 0
    }
}

/// Makes a static build resolve host names with `/etc/hosts` and DNS alone.
///
/// It would otherwise load the modules in the machine's `nsswitch.conf`, which are built for
/// another glibc. Call this before any thread is started.
pub(crate) fn resolve_without_modules() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    if is_static() {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: the declaration matches <nss.h>, both strings end in a zero, and no other thread
        // runs yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
