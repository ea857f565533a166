use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use subtle::{Choice, ConstantTimeEq};
use zeroize::Zeroizing;

use super::public_key::PublicKey;

/// How a signature is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// HMAC with SHA-1.
    HmacSha1,
    /// HMAC with SHA-256.
    #[default]
    HmacSha256,
    /// HMAC with SHA-512.
    HmacSha512,
    /// The secret itself is sent, so nothing in the request is authenticated.
    Token,
    /// Ed25519. Needs the feature `ed25519`.
    Ed25519,
    /// ECDSA on P-256 with SHA-256, in DER. Needs the feature `ecdsa`.
    EcdsaP256,
    /// RSA PKCS#1 v1.5 with SHA-256, for keys of 2048, 3072 or 4096 bits. Needs the feature `rsa`.
    RsaSha256,
}

/// The size of the longest signature of any algorithm.
pub(super) const LONGEST_SIGNATURE: usize = 512;

impl Algorithm {
    /// Whether a signature of this algorithm could look like this.
    pub(super) fn could_make(self, signature: &[u8]) -> bool {
        match self {
            Self::HmacSha1 => signature.len() == 20,
            Self::HmacSha256 => signature.len() == 32,
            Self::HmacSha512 | Self::Ed25519 => signature.len() == 64,
            Self::Token => true,
            Self::EcdsaP256 => {
                matches!(signature, [0x30, length, rest @ ..] if usize::from(*length) == rest.len())
            }
            Self::RsaSha256 => matches!(signature.len(), 256 | 384 | LONGEST_SIGNATURE),
        }
    }

    pub(super) fn is_public(self) -> bool {
        matches!(self, Self::Ed25519 | Self::EcdsaP256 | Self::RsaSha256)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HmacSha1 => "HMAC-SHA1",
            Self::HmacSha256 => "HMAC-SHA256",
            Self::HmacSha512 => "HMAC-SHA512",
            Self::Token => "token",
            Self::Ed25519 => "Ed25519",
            Self::EcdsaP256 => "ECDSA P-256",
            Self::RsaSha256 => "RSA-SHA256",
        })
    }
}

/// A secret or public key, made ready once for use on every request.
pub(super) struct Key {
    pub algorithm: Algorithm,
    state: State,
}

enum State {
    Sha1(Hmac<Sha1>),
    Sha256(Hmac<Sha256>),
    Sha512(Box<Hmac<Sha512>>),
    Token(Zeroizing<Vec<u8>>),
    Public(PublicKey),
}

/// The signed bytes, in pieces so that the body is never copied.
pub(super) type Message<'a> = [&'a [u8]];

impl Key {
    /// The error completes "the secret ...".
    pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Result<Self, String> {
        fn keyed<M: KeyInit>(bytes: &[u8]) -> Result<M, String> {
            M::new_from_slice(bytes).map_err(|_| "has an unusable length".into())
        }
        let state = match algorithm {
            Algorithm::HmacSha1 => State::Sha1(keyed(bytes)?),
            Algorithm::HmacSha256 => State::Sha256(keyed(bytes)?),
            Algorithm::HmacSha512 => State::Sha512(Box::new(keyed(bytes)?)),
            Algorithm::Token => State::Token(bytes.to_vec().into()),
            _ => State::Public(PublicKey::new(algorithm, bytes)?),
        };
        Ok(Self { algorithm, state })
    }

    /// The signature of `message`, unless this is a public key.
    pub fn sign(&self, message: &Message<'_>) -> Option<Vec<u8>> {
        self.with_signature(message, <[u8]>::to_vec)
    }

    #[inline]
    fn with_signature<T>(&self, message: &Message<'_>, then: impl FnOnce(&[u8]) -> T) -> Option<T> {
        #[inline]
        fn tag<M: Mac + Clone>(keyed: &M, message: &Message<'_>) -> hmac::digest::Output<M> {
            let mut mac = keyed.clone();
            message.iter().for_each(|piece| mac.update(piece));
            mac.finalize().into_bytes()
        }
        Some(match &self.state {
            State::Sha1(keyed) => then(&tag(keyed, message)),
            State::Sha256(keyed) => then(&tag(keyed, message)),
            State::Sha512(keyed) => then(&tag(&**keyed, message)),
            State::Token(token) => then(token),
            State::Public(_) => return None,
        })
    }

    /// Whether this key made one of `signatures`. A shared secret hashes the message only once.
    #[inline]
    pub fn made_any<'s>(
        &self,
        message: &Message<'_>,
        mut signatures: impl Iterator<Item = &'s [u8]>,
    ) -> bool {
        match &self.state {
            State::Public(key) => {
                let message = message.concat();
                signatures.any(|signature| key.made(&message, signature))
            }
            State::Token(token) => signatures.any(|sent| same_secret(token, sent)),
            _ => self
                .with_signature(message, |right| signatures.any(|sent| same_tag(right, sent)))
                .unwrap_or(false),
        }
    }
}

/// Compares in constant time, a word at a time: `subtle` costs as much for a byte as for a word.
#[inline]
fn same_tag(a: &[u8], b: &[u8]) -> bool {
    let ((a_words, a_rest), (b_words, b_rest)) = (a.as_chunks(), b.as_chunks());
    let words = a_words.iter().zip(b_words).map(|(a, b)| [*a, *b].map(u64::from_ne_bytes));
    let same: Choice = words.fold(0, |bits, [a, b]| bits | (a ^ b)).ct_eq(&0);
    a.len() == b.len()
        && bool::from(if a_rest.is_empty() { same } else { same & a_rest.ct_eq(b_rest) })
}

/// Compares digests, so that not even the secret's length shows in the timing.
pub(super) fn same_secret(a: &[u8], b: &[u8]) -> bool {
    same_tag(&Sha256::digest(a), &Sha256::digest(b))
}
