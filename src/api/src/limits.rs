//! The limits on what a request may hold.

use crate::{Refusal, RefusalKind};

const MIB: usize = 1 << 20;

pub struct Limit {
    pub most: usize,
    what: &'static str,
}

pub const NAME_BYTES: Limit = Limit { most: 255, what: "bytes in a name" };
pub const TID_BYTES: Limit = Limit { most: 128, what: "bytes in a TID" };
pub const UNIT_BYTES: Limit = Limit { most: 16 * MIB, what: "bytes (16 MiB) of payload in a unit" };
pub const UNIT_CALLS: Limit = Limit { most: 10_000, what: "calls in a unit" };
pub const TRANSACTION_BYTES: Limit = Limit { most: 32 * MIB, what: "bytes (32 MiB) of payload in a transaction" };
pub const TRANSACTION_UNITS: Limit = Limit { most: 10_000, what: "units in a transaction" };
pub const TRANSACTION_CALLS: Limit = Limit { most: 100_000, what: "calls in a transaction" };
pub const TRANSACTION_PLACES: Limit = Limit { most: 10_000, what: "places in queues for a transaction" };
pub const TRANSACTIONS: Limit = Limit { most: 1_000, what: "transactions in a request" };
pub const DEFINITIONS: Limit = Limit { most: 10_000, what: "definitions in a request" };
pub const FUNCTION_PATTERNS: Limit = Limit { most: 1_000, what: "function patterns for a handler" };
pub const ARGUMENT_BYTES: Limit = Limit { most: 128 * 1024 - 1, what: "bytes in a program and its arguments" };
pub const ENDPOINT_BYTES: Limit = Limit { most: 32 * 1024, what: "bytes in a URL with its headers" };
pub const GROUP_NODES: Limit = Limit { most: 1_000, what: "nodes in a group" };
pub const BATCH_UNITS: Limit = Limit { most: 1_000, what: "units in a batch or a pull" };
pub const STOPPED_PATTERNS: Limit = Limit { most: 10_000, what: "stopped patterns in a client" };
pub const STOPS: Limit = Limit { most: 100, what: "stops on a pattern" };
pub const WAITS: Limit = Limit { most: 1_000, what: "patterns in a client that wait for another queue" };
pub const REASON_BYTES: Limit = Limit { most: 1_000, what: "bytes in a reason or a filter" };
pub const CONFIRMED_TIDS: Limit = Limit { most: 10_000, what: "TIDs in a confirm" };
pub const USERS: Limit = Limit { most: 10_000, what: "users" };
pub const TOKENS: Limit = Limit { most: 10_000, what: "tokens" };
pub const SESSIONS: Limit = Limit { most: 100, what: "sessions and links of a user" };
pub const GRANTS: Limit = Limit { most: 100, what: "grants for a user" };
pub const NODES: Limit = Limit { most: 100, what: "nodes" };
pub const PAGE_ROWS: Limit = Limit { most: 1_000, what: "rows in a page" };

pub const STEPS: Limit = Limit { most: 100, what: "steps in a job" };
pub const JOB_BYTES: Limit = Limit { most: MIB, what: "bytes (1 MiB) in a job" };
pub const LISTENERS: Limit = Limit { most: 1_000, what: "jobs that wait for one event and argument, mode or job" };
pub const PREDECESSORS: Limit = Limit { most: 1_000, what: "predecessors of a job" };
pub const RETRIES: Limit = Limit { most: 10_000, what: "retries of a run" };
pub const LOCKS: Limit = Limit { most: 100, what: "locks of a job" };
pub const CRON_BYTES: Limit = Limit { most: 1_000, what: "bytes in a cron expression" };
pub const CALENDAR_DAYS: Limit = Limit { most: 10_000, what: "holidays and extra days in a calendar" };
pub const PARAMETER_BYTES: Limit = Limit { most: MIB / 4, what: "bytes (256 KiB) of parameters" };
pub const ENVIRONMENT_BYTES: Limit = Limit { most: 32 * 1024, what: "bytes in a step's environment and folder" };
pub const SYSTEMS: Limit = Limit { most: 20, what: "operating systems of a command" };
pub const SWITCHES: Limit = Limit { most: 10_000, what: "switches in the timetable" };
pub const EVENT_ARGUMENT_BYTES: Limit = Limit { most: 1_000, what: "bytes in an event's argument" };
pub const RAISED_EVENTS: Limit = Limit { most: 1_000, what: "events that a handler returns" };
pub const RAISED_RUNS: Limit = Limit { most: 10_000, what: "runs started by the events that a handler returns" };
pub const TASKS: Limit = Limit { most: 10_000, what: "parallel tasks of a step" };
pub const RESULT_BYTES: Limit = Limit { most: MIB, what: "bytes (1 MiB) in a task's result" };
pub const NOTE_BYTES: Limit = Limit { most: MIB / 8, what: "bytes (128 KiB) in one write to a log" };
pub const DELETED_RUNS: Limit = Limit { most: 100, what: "runs in a delete" };
pub const DESTINATIONS: Limit = Limit { most: 1_000, what: "destinations in a client" };
pub const POLLED: Limit = Limit { most: 1_000, what: "polled queues and patterns" };
pub const RECIPIENTS: Limit = Limit { most: 100, what: "addresses of a mail" };
pub const NOTIFIED: Limit = Limit { most: 10, what: "destinations that a job notifies" };
pub const UPDATE_UNITS: Limit = Limit { most: 1_000, what: "units that the commit of a prepared transaction adds" };
pub const WORK_PROCESSES: Limit = Limit { most: 10_000, what: "work processes of a kind" };
/// After an outage, a job that catches up on all its times runs the latest of them, this many.
pub const CAUGHT_UP_RUNS: usize = 1_000;
/// An error text is cut to this many bytes.
pub const ERROR_BYTES: usize = 4096;
/// The cluster keeps this much of a run's output.
pub const RUN_OUTPUT_BYTES: u64 = 64 * MIB as u64;

impl Limit {
    pub fn check(&self, found: usize) -> Result<(), Refusal> {
        if found <= self.most {
            return Ok(());
        }
        Err(Refusal::new(
            RefusalKind::TooLarge,
            format!("the limit is {} {}, and this has {found}", self.most, self.what),
        ))
    }
}
