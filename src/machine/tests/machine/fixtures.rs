//! Every row that an earlier format has stored can still be read.

use std::process::Command;
use std::sync::Arc;

use quorun_machine::{Machine, Store};

use crate::simulation::replica::Rocks;

#[test]
fn each_row_of_format_1_is_read_and_each_lasting_table_has_some() {
    let folder = tempfile::tempdir().unwrap();
    let mut unpack = Command::new("tar");
    assert!(
        unpack
            .args(["-xzf", "../cli/tests/fixtures/format-1/data.tar.gz", "-C"])
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    let store = Arc::new(Rocks(rocksdb::DB::open_default(folder.path().join("n0/data/state-0")).unwrap()));

    let tables = Machine::open(store.clone()).count_rows();
    assert_eq!(tables.iter().map(|(_, rows)| rows).sum::<usize>(), store.scan(&[2], &[255]).count());
    // A running node empties these within milliseconds. A table of a later format belongs here too.
    let empty: Vec<_> = tables.iter().filter(|(_, rows)| *rows == 0).map(|(name, _)| *name).collect();
    assert_eq!(empty, ["sweeps", "questions"]);
}
