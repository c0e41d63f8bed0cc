//! With `LD_PRELOAD`, this adds 2 ms to every sync of a program that goes through the C library.

use std::time::Duration;

fn slowly(call: libc::c_long, file: libc::c_int) -> libc::c_int {
    std::thread::sleep(Duration::from_millis(2));
    // SAFETY: both calls take a file descriptor, and touch no memory.
    unsafe { libc::syscall(call, file) as libc::c_int }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: libc::c_int) -> libc::c_int {
    slowly(libc::SYS_fsync, file)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: libc::c_int) -> libc::c_int {
    slowly(libc::SYS_fdatasync, file)
}
