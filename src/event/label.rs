use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A name that is safe to index, log and print: a source, tenant, event id or type.
///
/// Ordinary text is kept as it is. Text that is empty, over 255 bytes, not UTF-8 or holds control
/// characters becomes its readable start plus `~` and its SHA-256, so different inputs stay
/// different and no sender's content is ever refused.
///
/// ```
/// # use oncebox::Label;
/// assert_eq!(Label::new("evt_1"), "evt_1");
/// assert!(Label::new(b"evt\0one").starts_with("evt~"));
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Label(Arc<str>);

const MAX_BYTES: usize = 255;
const READABLE_CHARS: usize = 40;

impl Label {
    /// Makes a label from any bytes. The text of a label gives the same label again.
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        let bytes = text.as_ref();
        match str::from_utf8(bytes) {
            Ok(text) if is_ordinary(text) => Self(text.into()),
            _ => {
                let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                let readable = valid.chars().take_while(|c| !c.is_control()).take(READABLE_CHARS);
                let digest = const_hex::encode(Sha256::digest(bytes));
                Self(format!("{}~{digest}", readable.collect::<String>()).into())
            }
        }
    }

    /// The label's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn shared(&self) -> Arc<str> {
        self.0.clone()
    }
}

fn is_ordinary(text: &str) -> bool {
    (1..=MAX_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Label {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}

impl From<String> for Label {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&Label> for Label {
    fn from(label: &Label) -> Self {
        label.clone()
    }
}

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        self
    }
}

impl AsRef<[u8]> for Label {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl PartialEq<&str> for Label {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_text_becomes_ordinary_and_stays_distinct() {
        let long = "💥".repeat(1000);
        let longer = format!("{long}x");
        let odd: [&[u8]; 7] =
            [b"", b"a\0", b"a\0b", b"a\xff", b"a\x1b[2J", long.as_bytes(), longer.as_bytes()];
        let labels: std::collections::HashSet<_> = odd.iter().map(Label::new).collect();
        assert_eq!(labels.len(), odd.len());
        for label in labels {
            assert!(is_ordinary(&label), "{label:?}");
            assert_eq!(Label::new(&label), label);
        }
    }
}
