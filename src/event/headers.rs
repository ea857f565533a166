use std::fmt;

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

/// The stored headers of a delivery, kept in one buffer and parsed only when read.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers(#[serde(with = "super::base64_bytes")] Bytes);

impl Headers {
    /// The first value of the header `name`, in any letter case, if it is text.
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.iter().find(|(stored, _)| stored.eq_ignore_ascii_case(name))?;
        str::from_utf8(value).ok()
    }

    /// Every name and value. Names are in lower case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.split(|&byte| byte == b'\n').filter_map(|line| {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            Some((str::from_utf8(name).ok()?, &value[1..]))
        })
    }

    /// The form to store: a `name:value` line for each header.
    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    /// Reads back what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(stored: impl Into<Bytes>) -> Self {
        Self(stored.into())
    }
}

impl<'a> FromIterator<(&'a HeaderName, &'a HeaderValue)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>>(headers: I) -> Self {
        let mut lines = Vec::with_capacity(512);
        for (name, value) in headers {
            for part in [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"] {
                lines.extend_from_slice(part);
            }
        }
        Self(lines.into())
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}
