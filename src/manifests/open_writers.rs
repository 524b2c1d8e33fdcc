//! Asks the kernel whether any process has a file open for writing.
//!
//! The kernel grants a read lease on a file only if no process has. Unlike inotify, this also finds
//! a writer that began before the watch did, or outside the directory. Only the file's owner or
//! root can take a lease.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The magic numbers of local filesystems. Network filesystems refuse leases for other reasons too.
const LOCAL_FILESYSTEMS: [u32; 6] = [
    0xef53,      // ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x0102_1994, // tmpfs
    0x794c_7630, // overlayfs
    0x2fc1_2fc1, // ZFS
];

const F_SETSIG: libc::c_int = 10;

/// Returns whether the file is open for writing, or `None` if the kernel will not say.
pub(crate) fn has_writer(path: &Path) -> Option<bool> {
    let file = File::open(path).ok()?;
    let filesystem = rustix::fs::fstatfs(&file).ok()?;
    if !LOCAL_FILESYSTEMS.contains(&(filesystem.f_type as u32)) {
        return None;
    }
    match take_read_lease(&file) {
        Ok(()) => Some(false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Some(true),
        Err(_) => None,
    }
}

/// Takes a read lease, which lasts until the file is closed.
#[allow(unsafe_code, reason = "no crate wraps leases")]
fn take_read_lease(file: &File) -> io::Result<()> {
    let fcntl = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and both commands take an integer and touch no memory.
        let status = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    };
    // The kernel signals the lease's holder when a writer comes. The default signal, SIGIO, would
    // kill this process, while SIGURG is ignored.
    fcntl(F_SETSIG, libc::SIGURG)?;
    fcntl(libc::F_SETLEASE, libc::F_RDLCK)
}
