use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use zeroize::Zeroizing;

/// The live secrets of a source, newest first: one string, or a list of them during a rotation.
///
/// White space and a byte order mark around each are dropped. They are wiped from memory on drop
/// and never printed.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Zeroizing<String>>);

impl Secrets {
    /// No secret, for a provider that can fetch its keys.
    pub fn none() -> Self {
        Self::default()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|secret| trim_pasted(secret))
    }
}

pub(super) fn trim_pasted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

impl<S: Into<String>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(secrets: I) -> Self {
        Self(secrets.into_iter().map(|secret| Zeroizing::new(secret.into())).collect())
    }
}

impl From<String> for Secrets {
    fn from(secret: String) -> Self {
        Self::from_iter([secret])
    }
}

impl From<&String> for Secrets {
    fn from(secret: &String) -> Self {
        Self::from_iter([secret])
    }
}

impl From<&str> for Secrets {
    fn from(secret: &str) -> Self {
        Self::from_iter([secret])
    }
}

impl<S: Into<String>, const N: usize> From<[S; N]> for Secrets {
    fn from(secrets: [S; N]) -> Self {
        Self::from_iter(secrets)
    }
}

impl<S: Into<String>> From<Vec<S>> for Secrets {
    fn from(secrets: Vec<S>) -> Self {
        Self::from_iter(secrets)
    }
}

impl<S: AsRef<str>> From<&[S]> for Secrets {
    fn from(secrets: &[S]) -> Self {
        secrets.iter().map(AsRef::as_ref).collect()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({} hidden)", self.0.len())
    }
}

/// How the text of a secret becomes the bytes of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretFormat {
    /// The text itself, even if it looks like hex or base64.
    #[default]
    Text,
    /// Hex, in either case.
    Hex,
    /// Base64, padded or not.
    Base64,
    /// A PEM certificate or public key.
    Pem,
}

impl SecretFormat {
    /// The error completes "the secret ...".
    pub(super) fn decode(self, secret: &str) -> Result<Zeroizing<Vec<u8>>, String> {
        let (bytes, fault) = match self {
            Self::Text => (
                (!secret.contains(char::is_control)).then(|| secret.into()),
                "holds a line break or other control character: give each secret separately",
            ),
            Self::Hex => (const_hex::decode(secret).ok(), "is not hex"),
            Self::Base64 => (STANDARD_PAD_INDIFFERENT.decode(secret).ok(), "is not base64"),
            Self::Pem => (Some(super::public_key::from_pem(secret.as_bytes())?), ""),
        };
        match bytes {
            Some(bytes) if bytes.is_empty() => Err("is empty".into()),
            bytes => bytes.map(Zeroizing::new).ok_or_else(|| fault.into()),
        }
    }
}
