//! Reads a request's body, within bounds on its size, on its time, and on the memory that all bodies take together.

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures::TryStreamExt;
use quorun_api::{Refusal, RefusalKind, limits};
use quorun_wire::Room;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

/// Holds the largest transaction in base64.
const MOST_BYTES: usize = 48 << 20;
/// Such a body needs no room, and is parsed on the runtime's own thread.
const SMALL_BYTES: usize = 64 << 10;
const ARRIVES_WITHIN: Duration = Duration::from_secs(120);

static ROOM: LazyLock<Room> = LazyLock::new(Room::default);
/// A slow body outlasts its turn, and still takes memory.
static MEMORY: Semaphore = Semaphore::const_new(5 * MOST_BYTES);

/// Keep the second part for as long as what was read from the body.
pub async fn read(body: Body) -> Result<(Bytes, impl Sized), Refusal> {
    let too_large = || Refusal::new(RefusalKind::TooLarge, "the limit is 48 MiB for a request's body");
    if body.size_hint().lower() > MOST_BYTES as u64 {
        return Err(too_large());
    }
    let read = async {
        let most = body.size_hint().upper().map_or(MOST_BYTES, |bytes| bytes as usize);
        let (mut parts, mut bytes, mut turn) = (body.into_data_stream(), Vec::new(), None);
        while let Some(part) = parts.try_next().await.map_err(|error| Refusal::invalid(format!("the body: {error}")))? {
            if bytes.len() + part.len() > MOST_BYTES {
                return Err(too_large());
            } else if bytes.len() + part.len() > SMALL_BYTES && turn.is_none() {
                let expected = most.min(limits::UNIT_BYTES.most);
                turn = Some((MEMORY.acquire_many(most as u32).await, ROOM.enter(expected).await));
                bytes.reserve(most);
            }
            bytes.extend_from_slice(&part);
        }
        Ok((bytes.into(), turn))
    };
    let late = Refusal::unavailable("the body did not arrive in time, or the node is busy with other large ones");
    tokio::time::timeout(ARRIVES_WITHIN, read).await.map_err(|_| late)?
}

/// Runs `work` where it does not hold up the node.
pub async fn convert<T: Send + 'static>(
    bytes: Bytes,
    work: impl FnOnce(&[u8]) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    if bytes.len() <= SMALL_BYTES {
        return work(&bytes);
    }
    tokio::task::spawn_blocking(move || work(&bytes)).await.map_err(|error| Refusal::unavailable(error.to_string()))?
}

/// An empty body is an empty object. A mistake is named by its path.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Refusal> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let json = if json.trim_ascii().is_empty() { b"{}" } else { json };
    serde_json::from_slice(json).map_err(|error| {
        // Keeping the path slows every request, so only a failed one is read that way.
        let again = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        Refusal::invalid(again.err().map_or(error.to_string(), |error| error.to_string()))
    })
}
