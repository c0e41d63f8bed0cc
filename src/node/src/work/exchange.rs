//! The JSON that a command or an endpoint gets, and that it may answer with.

use quorun_api::{Failure, HandlerReply, Outcome, Payload, Refusal, Task, Unit};

/// Holds the largest transaction in base64.
pub const REPLY_BYTES: usize = 48 << 20;

/// The delivery, or an array of them if the registration has batches.
pub fn request(task: &Task) -> serde_json::Result<Vec<u8>> {
    match &task.deliveries[..] {
        [only] if !task.batched => serde_json::to_vec(only),
        all => serde_json::to_vec(all),
    }
}

/// The outcome of a handler that has ended with this failure, or none, and this reply, which may be empty.
pub fn outcome(task: &Task, failure: Option<Failure>, reply: &[u8]) -> Outcome {
    let read = || {
        if reply.len() > REPLY_BYTES {
            return Err(Refusal::invalid(format!("the limit is {REPLY_BYTES} bytes")));
        }
        let reply =
            if reply.trim_ascii().is_empty() { Ok(HandlerReply::default()) } else { serde_json::from_slice(reply) };
        let HandlerReply { done, send, raise: events, result } =
            reply.map_err(|error| Refusal::invalid(error.to_string()))?;
        let follow_ups = send.into_iter().map(Unit::try_from).collect::<Result<Vec<_>, _>>()?;
        quorun_api::check_transaction(&follow_ups)?;
        let result = result.map(Payload::json).transpose()?;
        let (all, default) = (task.deliveries.len(), if failure.is_some() { 0 } else { task.deliveries.len() });
        match done.unwrap_or(default) {
            done if done > all || (done == all && failure.is_some()) => {
                Err(Refusal::invalid(format!("done cannot be {done}")))
            }
            done => {
                let outcome = Outcome { fence: task.fence, done, failure: None, follow_ups, events, result };
                outcome.check().map(|()| outcome)
            }
        }
    };
    match read() {
        Ok(outcome) => Outcome { failure, ..outcome },
        Err(problem) => {
            let malformed = || Failure::crash(format!("the handler's reply is refused: {problem}"));
            Outcome::failed(task.fence, failure.unwrap_or_else(malformed))
        }
    }
}
