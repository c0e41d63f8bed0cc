//! Crash points and planted mistakes, which the chaos tests turn on by naming them in `QUORUN_FAULTS`.
//!
//! A build without debug assertions has none, and does not read the variable.

use std::sync::LazyLock;

#[inline]
pub fn is_planted(name: &str) -> bool {
    static NAMES: LazyLock<String> = LazyLock::new(|| std::env::var("QUORUN_FAULTS").unwrap_or_default());
    cfg!(debug_assertions) && NAMES.split(',').any(|planted| planted == name)
}

#[inline]
pub fn crash_point(name: &str) {
    if is_planted(name) {
        eprintln!("crash point {name}");
        std::process::abort();
    }
}
