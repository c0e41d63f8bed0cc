//! A node's disk: an ext4 file system of its own, on an image in memory.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::shell::{run, until};

const BYTES: u64 = 768 << 20;
/// `EXT4_IOC_SHUTDOWN`, and its flag to flush neither data nor the journal.
const SHUTDOWN: libc::Ioctl = 0x8004_587d;
const NO_FLUSH: u32 = 2;

pub struct Disk {
    image: PathBuf,
    mount: PathBuf,
    has_failed: bool,
}

impl Disk {
    pub fn new(mount: PathBuf) -> Result<Self> {
        let disk = Self { image: mount.with_extension("image"), mount, has_failed: false };
        fs::create_dir(&disk.mount)?;
        File::create(&disk.image)?.set_len(BYTES)?;
        run(Command::new("mkfs.ext4").args(["-q", "-m", "0"]).arg(&disk.image))?;
        disk.mount().map(|()| disk)
    }

    fn mount(&self) -> Result<()> {
        run(Command::new("mount").args(["-o", "loop"]).arg(&self.image).arg(&self.mount)).map(drop)
    }

    pub fn data(&self) -> PathBuf {
        self.mount.join("data")
    }

    /// From now on every write and sync fails, and what has not been synced never reaches the image.
    #[allow(unsafe_code)]
    pub fn fail(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_failed, true) {
            let root = File::open(&self.mount)?;
            // SAFETY: the call reads one `u32`.
            anyhow::ensure!(
                unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN, &NO_FLUSH) } == 0,
                std::io::Error::last_os_error()
            );
        }
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Its node must have ended if it has failed.
    pub fn mend(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_failed) {
            until("the node's processes have let go of the disk", Duration::from_secs(20), || {
                Ok(run(Command::new("umount").arg(&self.mount)).is_ok())
            })?;
            self.mount()?;
        }
        fs::remove_file(self.mount.join("filler")).ok();
        Ok(())
    }

    pub fn fill(&self, left: u64) -> Result<()> {
        let free = rustix::fs::statvfs(&self.mount).map(|it| it.f_bavail * it.f_frsize)?;
        run(Command::new("fallocate")
            .args(["-l", &free.saturating_sub(left).max(1).to_string()])
            .arg(self.mount.join("filler")))
        .map(drop)
    }

    pub fn wipe(&self) -> Result<()> {
        Ok(fs::remove_dir_all(self.data())?)
    }

    /// Cuts one of the databases' files short, or flips a bit in it. Returns what it has done.
    pub fn damage(&self, chance: &mut Rng) -> Result<String> {
        let holds_data = |path: &Path| {
            path.extension().is_some_and(|it| it == "sst" || it == "log") || path.to_string_lossy().contains("MANIFEST")
        };
        let mut files = Vec::new();
        for database in fs::read_dir(self.data())?.flatten().filter(|it| it.path().join("CURRENT").exists()) {
            let sized = fs::read_dir(database.path())?
                .flatten()
                .filter_map(|file| Some((file.path(), file.metadata().ok()?.len())));
            files.extend(sized.filter(|(path, bytes)| holds_data(path) && *bytes > 0));
        }
        files.sort();
        let (path, bytes) = chance.choice(&files).context("there is no file to damage")?;
        let (file, at, mut byte) = (File::options().read(true).write(true).open(path)?, chance.u64(..*bytes), [0]);
        let what = if chance.bool() {
            file.set_len(at).map(|()| "cut")
        } else {
            file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[byte[0] ^ 4], at)).map(|()| "flipped")
        };
        Ok(format!("{} {} at {at} of {bytes}", what?, path.strip_prefix(self.data())?.display()))
    }
}
