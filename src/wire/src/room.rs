//! Large requests take turns. One that has to wait stays in its socket, where it costs neither memory nor time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

/// Keeps the log busy with the largest units.
const ROOM_BYTES: usize = 64 << 20;
/// Such a frame needs no room.
const SMALL_BYTES: usize = 256 << 10;
/// With the allowance for its size, how long a request keeps others out. Its sender may have frozen halfway.
const TURN: Duration = Duration::from_secs(1);

/// For the large requests of all the connections that share it, from their first byte until they are answered.
#[derive(Clone)]
pub struct Room(Arc<Semaphore>);

/// Ends when it is dropped.
pub type Turn = oneshot::Receiver<()>;

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES)))
    }
}

impl Room {
    pub async fn enter(&self, bytes: usize) -> Turn {
        let bytes = bytes.min(ROOM_BYTES);
        let (permit, (mut holder, turn)) = (self.0.clone().acquire_many_owned(bytes as u32).await, oneshot::channel());
        tokio::spawn(async move {
            tokio::time::timeout(crate::allowance(TURN, bytes), holder.closed()).await.ok();
            drop(permit);
        });
        turn
    }
}

pub enum Incoming {
    /// The next frame is large, and has this length.
    Large(usize),
    Frame(BytesMut),
}

/// Tells of a large frame before it is read.
pub struct Herald {
    frames: LengthDelimitedCodec,
    is_within_frame: bool,
}

impl Herald {
    pub fn new(frames: LengthDelimitedCodec) -> Self {
        Self { frames, is_within_frame: false }
    }
}

impl Decoder for Herald {
    type Item = Incoming;
    type Error = io::Error;

    fn decode(&mut self, read: &mut BytesMut) -> io::Result<Option<Incoming>> {
        if !self.is_within_frame
            && let Ok(length) = read.as_ref().try_get_u32()
        {
            self.is_within_frame = true;
            if length as usize > SMALL_BYTES {
                return Ok(Some(Incoming::Large(length as usize)));
            }
        }
        let frame = self.frames.decode(read)?;
        self.is_within_frame &= frame.is_none();
        Ok(frame.map(Incoming::Frame))
    }
}

impl Encoder<Bytes> for Herald {
    type Error = io::Error;

    fn encode(&mut self, frame: Bytes, unsent: &mut BytesMut) -> io::Result<()> {
        self.frames.encode(frame, unsent)
    }
}
