//! What a payload says about itself.

use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, BufMut, Bytes};
use rustix::time::{ClockId, clock_gettime};

/// In a payload, `micros` is when it was sent. From a consumer, it is how long it took to get there.
#[derive(Clone, Copy)]
pub struct Mark {
    pub producer: u32,
    pub number: u32,
    pub micros: u64,
}

/// A clock that all processes of a host share.
fn micros() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_micros() as u64
}

impl Mark {
    pub const BYTES: usize = 16;

    /// The rest is random, so that nothing compresses it away.
    pub(crate) fn payload(producer: u32, number: u32, bytes: usize) -> Bytes {
        let mut payload = vec![0; bytes.max(Self::BYTES)];
        fastrand::fill(&mut payload[Self::BYTES..]);
        Self { producer, number, micros: micros() }.write(&mut &mut payload[..]);
        payload.into()
    }

    /// Of a payload that has reached its consumer just now.
    pub fn arrived(payload: &[u8]) -> Result<Self> {
        Self::read(payload).map(|sent| Self { micros: micros().saturating_sub(sent.micros), ..sent })
    }

    pub fn write(self, bytes: &mut impl BufMut) {
        bytes.put_u32(self.producer);
        bytes.put_u32(self.number);
        bytes.put_u64(self.micros);
    }

    pub fn read(mut bytes: &[u8]) -> Result<Self> {
        Ok(Self { producer: bytes.try_get_u32()?, number: bytes.try_get_u32()?, micros: bytes.try_get_u64()? })
    }
}
