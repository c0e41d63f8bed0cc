//! Length-delimited frames of MessagePack with field names.

use std::io;
use std::pin::Pin;

use bytes::{Bytes, BytesMut};
use futures::{Sink, TryStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::tls::Stream;

/// Holds the largest transaction with all its names.
pub const LARGEST_FRAME: usize = 96 << 20;

pub type Frames = Framed<Stream, LengthDelimitedCodec>;

pub struct MessagePack;

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    rmp_serde::to_vec_named(message).map(Bytes::from).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

impl<T: Serialize> tokio_serde::Serializer<T> for MessagePack {
    type Error = io::Error;

    fn serialize(self: Pin<&mut Self>, message: &T) -> io::Result<Bytes> {
        encode(message)
    }
}

impl<T: DeserializeOwned> tokio_serde::Deserializer<T> for MessagePack {
    type Error = io::Error;

    fn deserialize(self: Pin<&mut Self>, frame: &BytesMut) -> io::Result<T> {
        decode(frame)
    }
}

pub fn transport<In: DeserializeOwned, Out: Serialize>(
    frames: impl TryStream<Ok = BytesMut, Error = io::Error> + Sink<Bytes, Error = io::Error>,
) -> impl tarpc::Transport<Out, In, TransportError = io::Error> {
    tokio_serde::Framed::new(frames, MessagePack)
}
