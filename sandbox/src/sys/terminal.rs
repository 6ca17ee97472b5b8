//! Pseudo-terminals.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use super::{checked, new_fd};

/// Returns the master and the command's side.
pub(crate) fn open(rows: u16, columns: u16) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx")?;
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let fd = master.as_raw_fd();
    // SAFETY: `fd` is open, the size outlives its call, and the last request returns a new descriptor.
    let peer = unsafe {
        checked(libc::unlockpt(fd))?;
        checked(libc::ioctl(fd, libc::TIOCSWINSZ, &size))?;
        new_fd(libc::ioctl(fd, libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC))?
    };
    Ok((master.into(), peer))
}
