//! Reads the files that people write.

use std::io::{self, Read};
use std::path::Path;

use quorun_api::Refusal;
use serde::de::DeserializeOwned;

const MOST_BYTES: u64 = 32 << 20;

/// An error names the line and does not quote it, since these files hold secrets.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Refusal> {
    let text = read_text(path)?;
    toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Refusal::invalid(format!("{}, line {line}: {}", path.display(), error.message()))
    })
}

/// `-` is stdin.
pub fn read_text(path: &Path) -> Result<String, Refusal> {
    let bytes =
        read_bytes(path).map_err(|error| Refusal::invalid(format!("cannot read {}: {error}", path.display())))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        return Err(
            Refusal::invalid(format!("{} is not UTF-8, from line {line}", path.display())).hint("save it as UTF-8")
        );
    }
    if !text.contains('\n') && text.trim_end().contains('\r') {
        return Err(Refusal::invalid(format!("the lines of {} end in CR alone", path.display()))
            .hint("save it with LF or CRLF"));
    }
    Ok(text.into_owned())
}

/// Without the line break that an editor adds.
pub fn read_secret(path: &Path) -> Result<String, Refusal> {
    Ok(read_text(path)?.trim_end_matches(['\r', '\n']).to_owned())
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(io::Error::other("the limit is 32 MiB"));
    }
    Ok(bytes)
}
