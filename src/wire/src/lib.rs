//! Connections between programs and nodes, and among nodes: tarpc in MessagePack frames, after a handshake.

mod codec;
mod handshake;
mod room;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, TryStreamExt};
pub use handshake::{Admitted, Arrival, ConnectError, Credential, Rejection};
use parking_lot::Mutex;
pub use room::Room;
use room::{Herald, Incoming};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarpc::client::Channel;
use tarpc::server::{BaseChannel, Channel as _, Serve};
pub use tls::{Privacy, Proof, Trust};

/// Requests of one connection that are served at once. The rest wait in the socket.
const CONCURRENT_REQUESTS: usize = 256;

/// Connects, and returns a tarpc client. The connection closes when its last clone is dropped.
pub async fn connect<Client, Request, Reply>(
    address: &str,
    credential: &Credential,
    trust: Option<&Trust>,
) -> Result<Client, ConnectError>
where
    Client: From<Channel<Request, Reply>>,
    Request: Serialize + tarpc::RequestName + Send + 'static,
    Reply: DeserializeOwned + Send + 'static,
{
    let frames = handshake::dial(address, credential, trust).await?;
    let new = tarpc::client::new(tarpc::client::Config::default(), codec::transport(frames));
    // When the connection fails, its callers hear of it through their calls.
    tokio::spawn(new.dispatch);
    Ok(new.client.into())
}

/// The requests of a connection, each as a future that serves it. The stream ends when the connection closes.
pub fn requests<S>(
    connection: Admitted,
    room: Room,
    service: S,
) -> impl futures::Stream<Item = impl Future<Output = ()>>
where
    S: Serve + Clone,
    S::Req: DeserializeOwned + tarpc::RequestName,
    S::Resp: Serialize,
{
    // Of the frame that is being read. The request that it becomes takes it along.
    let turn = Arc::new(Mutex::new(None));
    let next_turn = turn.clone();
    let frames = connection.0.map_codec(Herald::new).try_filter_map(move |incoming| {
        let (room, next_turn) = (room.clone(), next_turn.clone());
        async move {
            match incoming {
                Incoming::Frame(frame) => return Ok(Some(frame)),
                Incoming::Large(bytes) => room.enter(bytes).map(|turn| *next_turn.lock() = Some(turn)).await,
            }
            Ok(None)
        }
    });
    BaseChannel::with_defaults(codec::transport(frames)).execute(service).map(move |request| {
        let turn = turn.lock().take();
        request.map(|()| drop(turn))
    })
}

/// Serves [`requests`] on the caller's task.
pub async fn serve(requests: impl futures::Stream<Item = impl Future<Output = ()>>) {
    requests.for_each_concurrent(CONCURRENT_REQUESTS, |request| request).await;
}

/// `time`, and what a slow link needs on top for `bytes`.
pub fn allowance(time: Duration, bytes: usize) -> Duration {
    time + Duration::from_micros(bytes as u64 / 4)
}

/// The context for a call that may take this long.
pub fn within(time: Duration) -> tarpc::context::Context {
    let mut context = tarpc::context::current();
    context.deadline = Instant::now() + time;
    context
}
