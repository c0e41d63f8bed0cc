//! The data folder.
//!
//! `FORMAT` holds the format version, `IDENTITY` whose folder it is,
//! `log` the Raft log, and `state-N` the state. Installing a snapshot renames it
//! to the next N, so a crash leaves the old state or the new, never a mix. `scratch` holds snapshots in transit.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::MemberId;

const FORMAT: &str = "1";
pub const FORMAT_FILE: &str = "FORMAT";
const IDENTITY_FILE: &str = "IDENTITY";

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
        if !folder.path.join(FORMAT_FILE).exists() && !folder.log().exists() {
            mark_format(&folder.path)?;
        }
        check_format(&folder.path)?;
        if folder.path.join(IDENTITY_FILE).exists() && !folder.log().join("CURRENT").exists() {
            return Err(io::Error::other(
                "its log is gone, so it must not vote; empty it, start the node, and run `quorun node replace`",
            ));
        }
        if folder.path.join("scratch").exists() {
            fs::remove_dir_all(folder.path.join("scratch"))?;
        }
        fs::create_dir(folder.path.join("scratch"))?;
        folder.remove_old_states()?;
        Ok(folder)
    }

    /// The member's id, which is made at the first call. The log must have been opened.
    pub fn identity(&self, cluster: &str, name: &str) -> io::Result<MemberId> {
        if !self.path.join(IDENTITY_FILE).exists() {
            let id = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
            write_whole(&self.path, IDENTITY_FILE, &format!("{cluster}\n{name}\n{id}\n"))?;
        }
        let (its_cluster, its_name, id) = self.read_identity()?;
        let advice =
            "correct `data` in the configuration; or empty the folder, start the node, and run `quorun node replace`";
        if its_cluster != cluster {
            return Err(io::Error::other(format!(
                "it holds the data of cluster {its_cluster}, not of {cluster}; {advice}"
            )));
        } else if its_name != name {
            return Err(io::Error::other(format!("it is that of node {its_name}, not of {name}; {advice}")));
        }
        Ok(id)
    }

    pub fn cluster(&self) -> io::Result<String> {
        Ok(self.read_identity()?.0)
    }

    fn read_identity(&self) -> io::Result<(String, String, MemberId)> {
        match fs::read_to_string(self.path.join(IDENTITY_FILE))?.lines().collect::<Vec<_>>()[..] {
            [cluster, name, id] if let Ok(id) = id.parse() => Ok((cluster.to_owned(), name.to_owned(), id)),
            _ => Err(io::Error::other("its IDENTITY file is damaged")),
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

pub fn mark_format(folder: &Path) -> io::Result<()> {
    write_whole(folder, FORMAT_FILE, &format!("{FORMAT}\n"))
}

pub fn check_format(folder: &Path) -> io::Result<()> {
    match fs::read_to_string(folder.join(FORMAT_FILE))
        .map_err(|error| io::Error::other(format!("its FORMAT file: {error}")))?
        .trim()
    {
        FORMAT => Ok(()),
        other => Err(io::Error::other(format!(
            "it has format {other:?}, and this version of quorun reads format {FORMAT}; run the version that wrote it"
        ))),
    }
}

fn write_whole(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut new = NamedTempFile::new_in(folder)?;
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(folder.join(name))?;
    sync(folder)?;
    sync(&folder.join(".."))
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
