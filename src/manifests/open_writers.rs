//! Asks the kernel whether any process has a file open for writing.
//!
//! A read lease is granted only if none has. Unlike inotify, this also knows of a writer that began
//! before the watch did, or outside the directory. It needs the file's owner or root.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// ext4, XFS, Btrfs, tmpfs, overlayfs and ZFS. Network filesystems refuse leases for other reasons too.
const LOCAL_FILESYSTEMS: [u32; 6] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0x2fc1_2fc1,
];
const F_SETSIG: libc::c_int = 10;

/// None if the kernel will not say.
#[allow(unsafe_code, reason = "no crate wraps leases")]
pub(crate) fn has_writer(path: &Path) -> Option<bool> {
    let file = File::open(path).ok()?;
    rustix::fs::fstatfs(&file)
        .ok()
        .filter(|filesystem| LOCAL_FILESYSTEMS.contains(&(filesystem.f_type as u32)))?;
    // SAFETY: the descriptor is open, and both commands take an integer and touch no memory.
    let control = |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A writer that comes before the file is closed again is announced by SIGIO, which kills. SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG) && control(libc::F_SETLEASE, libc::F_RDLCK) {
        return Some(false);
    }
    (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
}
