//! Frames that are taken as they are, as text or as bytes.

use penstock_core::error::BoxError;
use penstock_core::record::Text;

use super::codec::{Decode, Encode};

/// A frame of UTF-8 as a `String` or a [`Text`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Utf8;

impl Decode<String> for Utf8 {
    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(std::str::from_utf8(bytes)?.to_owned())
    }
}

impl Decode<Text> for Utf8 {
    fn decode(&self, bytes: &[u8]) -> Result<Text, BoxError> {
        Ok(std::str::from_utf8(bytes)?.into())
    }
}

impl<T: AsRef<str>> Encode<T> for Utf8 {
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(row.as_ref().as_bytes());
        Ok(())
    }
}

/// A frame as a `Vec<u8>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Decode<Vec<u8>> for Raw {
    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}

impl Encode<Vec<u8>> for Raw {
    fn encode(&self, row: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(row);
        Ok(())
    }
}
