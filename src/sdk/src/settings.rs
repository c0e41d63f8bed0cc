//! Reads the TOML files that people write.

use std::path::Path;

use quorun_api::Refusal;
use serde::de::DeserializeOwned;

/// An error names the line and does not quote it, since these files hold secrets.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Refusal> {
    let bytes =
        std::fs::read(path).map_err(|error| Refusal::invalid(format!("cannot read {}: {error}", path.display())))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err(Refusal::invalid(format!("{} is not UTF-8", path.display())));
    }
    toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Refusal::invalid(format!("{}, line {line}: {}", path.display(), error.message()))
    })
}
