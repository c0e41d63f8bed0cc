//! The data folder.
//!
//! `FORMAT` holds the format version, `log` the Raft log, and `state-N` the state. Installing a snapshot renames it
//! to the next N, so a crash leaves the old state or the new, never a mix. `scratch` holds snapshots in transit.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

const FORMAT: &str = "1";

pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        lock.try_lock().map_err(|_| io::Error::other("another node is using it"))?;
        let folder = Self { path, _lock: lock };
        folder.check_format()?;
        if folder.path.join("scratch").exists() {
            fs::remove_dir_all(folder.path.join("scratch"))?;
        }
        fs::create_dir(folder.path.join("scratch"))?;
        folder.remove_old_states()?;
        Ok(folder)
    }

    fn check_format(&self) -> io::Result<()> {
        let file = self.path.join("FORMAT");
        if !file.exists() && !self.log().exists() {
            let mut new = NamedTempFile::new_in(&self.path)?;
            writeln!(new, "{FORMAT}")?;
            new.as_file().sync_all()?;
            new.persist(&file)?;
            sync(&self.path)?;
            sync(&self.path.join(".."))?;
        }
        match fs::read_to_string(file).map_err(|error| io::Error::other(format!("its FORMAT file: {error}")))?.trim() {
            FORMAT => Ok(()),
            other => Err(io::Error::other(format!(
                "it has format {other:?}, and this version of quorun reads format {FORMAT}; run the version that wrote it"
            ))),
        }
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn state(&self) -> io::Result<PathBuf> {
        Ok(self.generation(self.generations()?.pop().unwrap_or(0)))
    }

    /// A new folder that is removed when it is dropped, or else at the next start.
    pub fn scratch(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.path.join("scratch"))
    }

    /// Makes the RocksDB in `source` the state, durably.
    pub fn adopt_state(&self, source: &Path) -> io::Result<()> {
        for file in fs::read_dir(source)? {
            sync(&file?.path())?;
        }
        sync(source)?;
        fs::rename(source, self.generation(self.generations()?.pop().unwrap_or(0) + 1))?;
        sync(&self.path)
    }

    pub fn remove_old_states(&self) -> io::Result<()> {
        self.generations()?.into_iter().rev().skip(1).try_for_each(|old| fs::remove_dir_all(self.generation(old)))
    }

    fn generation(&self, number: u64) -> PathBuf {
        self.path.join(format!("state-{number}"))
    }

    fn generations(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for file in fs::read_dir(&self.path)? {
            numbers
                .extend(file?.file_name().to_str().and_then(|name| name.strip_prefix("state-")?.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
