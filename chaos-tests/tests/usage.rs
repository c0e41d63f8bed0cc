use std::process::Command;

#[test]
fn an_unknown_fault_is_refused_with_the_known_ones() {
    let output = Command::new(env!("CARGO_BIN_EXE_quorun-chaos")).args(["--faults", "kill,flod"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("power-loss"));
}
