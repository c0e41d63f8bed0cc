//! Reads a file of units, in JSON Lines. Its checked units wait in a temporary file, so it may be of any length.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use quorun_api::encoding::encode;
use quorun_api::{JsonUnit, Unit, limits};

/// Holds the largest unit in base64, with the most queues.
const LINE_BYTES: u64 = 32 << 20;
const BATCH_BYTES: usize = 1 << 20;

pub struct Checked {
    pub units: u64,
    spool: BufReader<File>,
}

pub fn check(path: &Path, complete: impl Fn(Unit) -> Unit) -> Result<Checked> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source));
    let (mut spool, mut units, mut text) = (BufWriter::new(tempfile::tempfile()?), 0, Vec::new());
    let (mut tids, hasher) = (HashMap::new(), RandomState::new());

    for number in 1u64.. {
        text.clear();
        if source.by_ref().take(LINE_BYTES + 1).read_until(b'\n', &mut text)? == 0 {
            break;
        }
        if text.trim_ascii().is_empty() && text.len() as u64 <= LINE_BYTES {
            continue;
        }
        let unit = parse(&text).map(&complete).with_context(|| format!("line {number}"))?;
        if let Some(tid) = &unit.tid {
            let content = hasher.hash_one(encode(&(&unit.queues, &unit.calls, &unit.target_queue, &unit.receivers)));
            let (first, known) = *tids.entry((unit.to.clone(), tid.clone())).or_insert((number, content));
            ensure!(known == content, "line {number}: TID {tid} is also on line {first}, with other content");
        }
        rmp_serde::encode::write_named(&mut spool, &(number, unit))?;
        units += 1;
    }
    let mut spool = spool.into_inner()?;
    spool.rewind()?;
    Ok(Checked { units, spool: BufReader::new(spool) })
}

fn parse(text: &[u8]) -> Result<Unit> {
    ensure!(text.len() as u64 <= LINE_BYTES, "the limit is 32 MiB for a line, and 16 MiB for its payload");
    ensure!(
        text.trim_ascii_start().starts_with(b"{"),
        "each line must be one JSON object, such as {{\"function\": \"ship\"}}"
    );
    match serde_json::from_str::<JsonUnit>(str::from_utf8(text).context("save the file as UTF-8")?.trim_ascii_end()) {
        Ok(unit) => Ok(unit.try_into()?),
        Err(error) => bail!("{}", error.to_string().replace(" at line 1 column ", " at column ")),
    }
}

impl Checked {
    /// The next units with their line numbers, as many as one request takes. None at the end.
    pub fn next_batch(&mut self) -> Result<Vec<(u64, Unit)>> {
        let (mut batch, mut bytes) = (Vec::<(u64, Unit)>::new(), 0);
        while batch.len() < limits::TRANSACTIONS.most && bytes < BATCH_BYTES && !self.spool.fill_buf()?.is_empty() {
            bytes += batch.push_mut(rmp_serde::from_read(&mut self.spool)?).1.weight();
        }
        Ok(batch)
    }
}
