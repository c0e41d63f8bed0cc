//! MessagePack with field names, so that requests, log entries and rows can gain fields.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Refusal;

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    to_vec(value).into()
}

pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    // Most rows fit, so it seldom has to grow.
    let mut bytes = Vec::with_capacity(384);
    rmp_serde::encode::write_named(&mut bytes, value).expect("quorun's types encode without fail");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    rmp_serde::from_slice(bytes).map_err(|error| Refusal::invalid(error.to_string()))
}

/// For `skip_serializing_if`: a field is left out at its default.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
