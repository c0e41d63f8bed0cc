//! Finds the processes that outlive a warden that is itself killed, by a mark in their environment.
//!
//! The kernel ends the warden's own children, but not theirs.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{self, Pid, Signal};

pub const VARIABLE: &str = "QUORUN_WARDEN";

/// Makes the mark for a new warden's children, and keeps it in the lock file.
pub fn new_mark(lock: &Path) -> io::Result<String> {
    let mark = quorun_sdk::secrets::new_secret().map_err(io::Error::other)?;
    fs::write(lock, &mark).map(|()| mark)
}

/// Returns once no process has the mark of the last warden.
pub async fn kill(lock: &Path) -> io::Result<()> {
    let entry = format!("{VARIABLE}={}", fs::read_to_string(lock)?);
    let marked = |folder: fs::DirEntry| {
        let pid = Pid::from_raw(folder.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(folder.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|found| found == entry.as_bytes()).then_some(pid)
    };
    while fs::read_dir("/proc")?
        .flatten()
        .filter_map(marked)
        .filter(|pid| process::kill_process(*pid, Signal::KILL).is_ok())
        .count()
        > 0
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
