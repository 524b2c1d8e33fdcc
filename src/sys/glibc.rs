//! The few things that the C library has to be told.

/// Whether this program brings its own C library.
pub(crate) fn is_static() -> bool {
    // SAFETY: it only reads what the kernel has passed to the process. With no loader, that is 0.
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    unsafe {
        libc::getauxval(libc::AT_BASE) == 0
    }
}

/// For a name, a static glibc would load the modules in the machine's `nsswitch.conf`, which are for another glibc.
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
        // SAFETY: it is declared so in <nss.h>, both texts end in a zero, and no other thread runs yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
