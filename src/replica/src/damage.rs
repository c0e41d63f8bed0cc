//! What a member does when its files are not what it wrote: it stops, and says how to bring it back.

use std::io;

use tokio::sync::watch;

pub fn damaged(problem: impl std::fmt::Display) -> io::Error {
    let advice = "move the data folder aside, start the node, and run `quorun node replace`; \
                  if it is the last copy, `quorun backup recover --salvage`";
    io::Error::new(io::ErrorKind::InvalidData, format!("the data is damaged: {problem}; {advice}"))
}

pub fn storage_fault(error: rocksdb::Error) -> io::Error {
    if error.kind() == rocksdb::ErrorKind::Corruption { damaged(error) } else { io::Error::other(error) }
}

/// For what is found beside Raft's own work, which stops by itself at an error.
#[derive(Clone, Default)]
pub struct Damage(watch::Sender<Option<String>>);

impl Damage {
    /// Returns its text. A lack of memory or of open files is no damage.
    pub fn report(&self, error: &io::Error) -> String {
        if error.kind() == io::ErrorKind::InvalidData {
            self.0.send_replace(Some(error.to_string()));
        }
        error.to_string()
    }

    pub async fn found(&self) -> io::Error {
        io::Error::other(
            self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|text| text.clone()).unwrap_or_default(),
        )
    }
}
