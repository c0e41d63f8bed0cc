//! The first frame in each direction. No request is read before its sender has been admitted.

use std::io;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::codec::LengthDelimitedCodec;

use crate::codec::{self, Frames};

const PROTOCOL: u32 = 1;
const LARGEST_GREETING: usize = 4096;
const DIAL_TIME: Duration = Duration::from_secs(1);
const GREETING_TIME: Duration = Duration::from_secs(5);

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    /// A user's. It opens the service for programs only.
    Token(String),
    /// The nodes' own. It opens the Raft service only.
    PeerSecret(String),
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    protocol: u32,
    credential: Credential,
}

type Verdict = Result<(), String>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(#[from] io::Error),
    #[error("{0}")]
    Denied(String),
}

fn frames(stream: TcpStream) -> io::Result<Frames> {
    stream.set_nodelay(true)?;
    Ok(LengthDelimitedCodec::builder().max_frame_length(LARGEST_GREETING).new_framed(stream))
}

async fn receive<T: DeserializeOwned>(frames: &mut Frames) -> io::Result<T> {
    codec::decode(&frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)
}

pub async fn dial(address: &str, credential: &Credential) -> Result<Frames, ConnectError> {
    let dial = async {
        let mut frames = frames(TcpStream::connect(address).await?)?;
        frames.send(codec::encode(&Greeting { protocol: PROTOCOL, credential: credential.clone() })?).await?;
        let foreign = |error| io::Error::other(format!("it does not answer as a quorun node ({error})"));
        receive::<Verdict>(&mut frames).await.map_err(foreign)?.map_err(ConnectError::Denied)?;
        Ok(frames)
    };
    timeout(DIAL_TIME, dial).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}

/// A connection whose credential is still to be judged.
pub struct Arrival {
    pub credential: Credential,
    frames: Frames,
}

pub struct Admitted(pub(crate) Frames);

impl Arrival {
    pub async fn greet(stream: TcpStream) -> io::Result<Self> {
        let mut frames = frames(stream)?;
        let Greeting { protocol, credential } = timeout(GREETING_TIME, receive(&mut frames)).await??;
        let arrival = Self { credential, frames };
        if protocol != PROTOCOL {
            return Err(arrival.deny(format!("the node speaks protocol {PROTOCOL}, not {protocol}")).await);
        }
        Ok(arrival)
    }

    pub async fn admit(mut self) -> io::Result<Admitted> {
        self.frames.send(codec::encode(&Verdict::Ok(()))?).await?;
        Ok(Admitted(self.frames))
    }

    /// Tells the other side why, and returns the same as an error.
    pub async fn deny(mut self, reason: String) -> io::Error {
        let told = async { self.frames.send(codec::encode(&Verdict::Err(reason.clone()))?).await };
        told.await.err().unwrap_or_else(|| io::Error::new(io::ErrorKind::PermissionDenied, reason))
    }
}
