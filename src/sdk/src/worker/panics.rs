//! Turns a handler's panic into a crash that keeps the place and the backtrace.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use futures::FutureExt;
use quorun_api::Failure;

tokio::task_local! {
    /// Set while a handler runs.
    static REPORT: Cell<String>;
}

pub async fn catch<T>(handler: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    // The stack is gone by the time a panic is caught, so a hook has to look at it. The program's own hook still runs.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            REPORT.try_with(|report| report.set(describe(panic))).ok();
            previous(panic);
        }));
    });
    let caught = async {
        let result = AssertUnwindSafe(handler).catch_unwind().await;
        result.unwrap_or_else(|_| Err(Failure::crash(format!("the handler panicked{}", REPORT.with(Cell::take)))))
    };
    REPORT.scope(Cell::default(), caught).await
}

fn describe(panic: &panic::PanicHookInfo) -> String {
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let backtrace = Backtrace::force_capture().to_string();
    // The frames up to this one are the hook's own.
    let frames = backtrace.rsplit_once("__rust_end_short_backtrace").map_or(&*backtrace, |(_, frames)| frames);
    format!("{place}: {}\n{}", panic.payload_as_str().unwrap_or("(no message)"), frames.trim_start_matches('\n'))
}
