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
use crate::tls::{self, Proof, Stream, Trust};

const PROTOCOL: u32 = 1;
const LARGEST_GREETING: usize = 4096;
/// Three round trips, with TLS, to the other side of the world.
const DIAL_TIME: Duration = Duration::from_millis(1500);
const GREETING_TIME: Duration = Duration::from_secs(5);

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    /// A user's. It opens the service for programs only.
    Token(String),
    /// The nodes' own. It opens the Raft service only.
    Peer {
        secret: String,
        /// The Raft id that the caller expects there, unless it only asks who is there.
        member: Option<u64>,
    },
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    protocol: u32,
    credential: Credential,
}

type Verdict = Result<(), Rejection>;

#[derive(Serialize, Deserialize)]
pub enum Rejection {
    Denied(String),
    /// Another node, or this one later, may take the caller.
    NotNow(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(#[from] io::Error),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Untrusted(io::Error),
}

fn frames(stream: Stream) -> Frames {
    LengthDelimitedCodec::builder().max_frame_length(LARGEST_GREETING).new_framed(stream)
}

fn widened(mut frames: Frames) -> Frames {
    frames.codec_mut().set_max_frame_length(codec::LARGEST_FRAME);
    frames
}

async fn receive<T: DeserializeOwned>(frames: &mut Frames) -> io::Result<T> {
    codec::decode(&frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)
}

pub async fn dial(address: &str, credential: &Credential, trust: Option<&Trust>) -> Result<Frames, ConnectError> {
    let late = |_| io::Error::from(io::ErrorKind::TimedOut);
    let stream = timeout(DIAL_TIME, TcpStream::connect(address)).await.map_err(late)??;
    // A program has other nodes to try. A node has no choice, and its link may be slow.
    let patience = if matches!(credential, Credential::Peer { .. }) { GREETING_TIME } else { DIAL_TIME };
    let dial = async {
        let stream = tls::secure(stream, trust).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => ConnectError::Untrusted(error),
            _ => error.into(),
        });
        let mut frames = frames(stream?);
        frames.send(codec::encode(&Greeting { protocol: PROTOCOL, credential: credential.clone() })?).await?;
        let foreign = |error| io::Error::other(format!("it does not answer as a quorun node ({error})"));
        match receive::<Verdict>(&mut frames).await.map_err(foreign)? {
            Ok(()) => Ok(widened(frames)),
            Err(Rejection::Denied(reason)) => Err(ConnectError::Denied(reason)),
            Err(Rejection::NotNow(reason)) => Err(io::Error::other(reason).into()),
        }
    };
    timeout(patience, dial).await.map_err(late)?
}

/// A connection whose credential is still to be judged.
pub struct Arrival {
    pub credential: Credential,
    frames: Frames,
}

pub struct Admitted(pub(crate) Frames);

impl Arrival {
    pub async fn greet(stream: TcpStream, proof: &Proof) -> io::Result<Self> {
        let (stream, privacy) = timeout(GREETING_TIME, proof.accept(stream)).await??;
        let mut frames = frames(stream);
        let Greeting { protocol, credential } = timeout(GREETING_TIME, receive(&mut frames)).await??;
        let arrival = Self { credential, frames };
        if protocol != PROTOCOL {
            return Err(arrival
                .reject(Rejection::Denied(format!("the node speaks protocol {PROTOCOL}, not {protocol}")))
                .await);
        } else if privacy == crate::Privacy::None {
            return Err(arrival
                .reject(Rejection::Denied("it takes only TLS from you; set tls.always in the profile".to_owned()))
                .await);
        }
        Ok(arrival)
    }

    pub async fn admit(mut self) -> io::Result<Admitted> {
        self.frames.send(codec::encode(&Verdict::Ok(()))?).await?;
        Ok(Admitted(widened(self.frames)))
    }

    /// Tells the other side why.
    pub async fn reject(mut self, rejection: Rejection) -> io::Error {
        let told = async { self.frames.send(codec::encode(&Verdict::Err(rejection))?).await };
        told.await.err().unwrap_or(io::ErrorKind::PermissionDenied.into())
    }
}
