//! Accepts connections, within bounds. Strangers wait in a lobby, from which the oldest is put out when it is full. So
//! no number of idle or slow connections keeps out a caller who greets at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

const LOBBY: usize = 256;

/// A connection's place in the lobby. Once that is dropped, the connection is never put out.
pub struct Stranger {
    pub number: u64,
    lobby: Arc<Mutex<BTreeMap<u64, AbortHandle>>>,
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.lobby.lock().remove(&self.number);
    }
}

pub async fn accept_forever<Served>(
    listener: TcpListener,
    serve: impl Fn(TcpStream, Stranger) -> Served,
) -> anyhow::Error
where
    Served: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let (mut connections, mut number, lobby) = (JoinSet::new(), 0, Arc::new(Mutex::new(BTreeMap::new())));
    loop {
        tokio::select! {
            Some(ended) = connections.join_next() => if let Err(panic) = ended && panic.is_panic() { return panic.into() },
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    number += 1;
                    let served = serve(stream, Stranger { number, lobby: lobby.clone() });
                    let oldest = {
                        let mut waiting = lobby.lock();
                        waiting.insert(number, connections.spawn(served));
                        (waiting.len() > LOBBY).then(|| waiting.pop_first()).flatten()
                    };
                    if let Some((_, oldest)) = oldest {
                        metrics::counter!("quorun_connections_refused_total").increment(1);
                        oldest.abort();
                    }
                    // Those who have greeted get in before more come.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}
