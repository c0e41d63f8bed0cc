//! Reads and writes through different nodes are linearizable.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use porcupine_rs::{CheckResult, Model, Operation};

use super::Violation;
use crate::history::{Access, Accessed, History};

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = u64;
    type Op = Access;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(value: &u64, access: &Access) -> (bool, u64) {
        match *access {
            Access::Write(new) => (true, new),
            Access::Read(seen) => (seen == *value, *value),
        }
    }
}

pub fn check(history: &History, folder: &Path, is_whole: bool) -> Result<Vec<Violation>> {
    let mut found = Vec::new();
    for (register, accesses) in history.accesses.iter().into_group_map_by(|it| it.register) {
        // No value is written twice. So a write that may have failed, and that nobody saw, explains nothing.
        let seen: BTreeSet<_> = accesses
            .iter()
            .filter_map(|it| if let Access::Read(value) = it.access { Some(value) } else { None })
            .collect();
        let is_recorded = |value| {
            value == 0 || accesses.iter().any(|it| matches!(it.access, Access::Write(written) if written == value))
        };
        let matters = |it: &&&Accessed| match it.access {
            Access::Write(value) => it.answered.is_some() || seen.contains(&value),
            // A run that is cut short does not record the writes that are under way.
            Access::Read(value) => is_whole || is_recorded(value),
        };
        let operation = |it: &&Accessed| Operation::<Register> {
            client_id: None,
            call_time: it.asked as i64,
            return_time: it.answered.unwrap_or(history.end().max(it.asked) + 1_000_000_000) as i64,
            op: it.access,
            metadata: None,
        };
        let operations: Vec<_> = accesses.iter().filter(matters).map(operation).collect();
        let (verdict, info) = porcupine_rs::check_operations_info_timeout(&operations, Duration::from_secs(60));
        if verdict != CheckResult::Ok {
            let file = format!("register-{register}.html");
            porcupine_rs::visualize_path(&info, &folder.join(&file))?;
            found.push(Violation::new(
                "linearizable",
                format!("the verdict is {verdict:?}; see {file}"),
                accesses[0].asked,
                None,
            ));
        }
    }
    Ok(found)
}
