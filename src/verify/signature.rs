use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD_INDIFFERENT};
use smallvec::SmallVec;

use super::key::{Key, LONGEST_SIGNATURE, Message};
use super::{Algorithm, Field, Reading, Rejection};

/// Where a signature is and how it is written. The default is HMAC-SHA256 in hex.
///
/// Its place may hold a list, on one line or several. Entries without the prefix and unreadable
/// ones are skipped, and only the first 32 others count (4 for a public key).
#[derive(Clone, Debug)]
pub struct Signature {
    pub(super) place: Field,
    pub(super) algorithm: Algorithm,
    prefix: Box<[u8]>,
    pub(super) separator: u8,
    encoding: Encoding,
}

/// How the bytes of a signature are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Hex, in either case.
    #[default]
    Hex,
    /// Standard base64, with padding.
    Base64,
    /// URL-safe base64, padded or not.
    Base64Url,
}

/// The decoded signatures of a request, end to end.
#[derive(Default)]
pub(super) struct Candidates {
    bytes: SmallVec<[u8; 256]>,
    ends: SmallVec<[usize; 8]>,
}

impl Signature {
    /// A signature in the header `name`.
    pub fn header(name: &str) -> Self {
        Self::at(Field::header(name))
    }

    /// A signature anywhere in the request.
    pub fn at(place: Field) -> Self {
        let (algorithm, encoding) = Default::default();
        Self { place, algorithm, prefix: Box::default(), separator: b',', encoding }
    }

    /// Sets the text ahead of the signature, such as `sha256=`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.as_bytes().into(), ..self }
    }

    /// Sets what parts the entries of a list. The default is a comma.
    pub fn separator(self, separator: u8) -> Self {
        Self { separator, ..self }
    }

    /// Sets the encoding. A [token](Algorithm::Token) has none.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Sets the algorithm.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Calls `visit` with each entry of the list. Fails if there is no list.
    #[inline]
    pub(super) fn entries(
        &self,
        reading: &Reading<'_>,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<(), Rejection> {
        let mut split = |line: &[u8]| {
            if self.algorithm == Algorithm::Token {
                return visit(line);
            }
            let mut rest = line;
            while let Some(end) = memchr::memchr(self.separator, rest) {
                // A proxy joins lines with a comma, whatever the list's own separator is.
                let entry = rest[..end].trim_ascii();
                visit(entry.strip_suffix(b",").unwrap_or(entry));
                rest = &rest[end + 1..];
            }
            visit(rest.trim_ascii())
        };
        for choice in self.place.choices() {
            if let Some(name) = choice.as_header() {
                let mut lines = reading.request.lines(name).peekable();
                if lines.peek().is_some() {
                    lines.for_each(split);
                    return Ok(());
                }
            } else if let Some(line) = reading.bytes(choice) {
                split(&line);
                return Ok(());
            }
        }
        Err(Rejection::Missing(self.place.to_string()))
    }

    /// Adds `entry` to `candidates` if it is a readable signature and there is room.
    #[inline]
    pub(super) fn collect(&self, entry: &[u8], candidates: &mut Candidates) {
        let most = if self.algorithm.is_public() { 4 } else { 32 };
        if candidates.ends.len() == most {
            return;
        }
        let text = entry.strip_prefix(&*self.prefix);
        let Some(text) = text.filter(|text| text.len() <= 2 * LONGEST_SIGNATURE) else {
            return;
        };
        let start = candidates.bytes.len();
        candidates.bytes.resize(start + text.len(), 0);
        let room = &mut candidates.bytes[start..];
        let length = match self.encoding {
            _ if self.algorithm == Algorithm::Token => {
                room.copy_from_slice(text);
                Some(text.len())
            }
            Encoding::Hex => const_hex::decode_to_slice(text, &mut room[..text.len() / 2])
                .ok()
                .map(|()| text.len() / 2),
            Encoding::Base64 => STANDARD.decode_slice(text, room).ok(),
            Encoding::Base64Url => URL_SAFE_NO_PAD_INDIFFERENT.decode_slice(text, room).ok(),
        };
        let length = length.filter(|&length| self.algorithm.could_make(&room[..length]));
        candidates.bytes.truncate(start + length.unwrap_or(0));
        candidates.ends.extend(length.map(|length| start + length));
    }

    /// The readable signatures of a request, of which there is at least one.
    pub(super) fn read(&self, reading: &Reading<'_>) -> Result<Candidates, Rejection> {
        let mut candidates = Candidates::default();
        self.entries(reading, |entry| self.collect(entry, &mut candidates))?;
        self.ensure_any(&candidates).map(|()| candidates)
    }

    #[inline]
    pub(super) fn ensure_any(&self, candidates: &Candidates) -> Result<(), Rejection> {
        if candidates.ends.is_empty() {
            let Self { place, algorithm, encoding, .. } = self;
            let prefix = self.prefix.escape_ascii();
            return Err(Rejection::Malformed(format!(
                "{place} holds no signature of the form `{prefix}<{algorithm} in {encoding:?}>`"
            )));
        }
        Ok(())
    }

    /// The key that made one of `candidates` over `message`.
    #[inline]
    pub(super) fn signer<'k>(
        &self,
        candidates: &Candidates,
        keys: &'k [Key],
        message: &Message<'_>,
    ) -> Result<&'k Key, Rejection> {
        let mut usable = keys.iter().filter(|key| key.algorithm == self.algorithm);
        usable.find(|key| key.made_any(message, candidates.iter())).ok_or(Rejection::Mismatch)
    }

    /// The entry that the newest key makes for `message`.
    pub(super) fn write(&self, keys: &[Key], message: &Message<'_>) -> Option<String> {
        let signature = keys.iter().find(|key| key.algorithm == self.algorithm)?.sign(message)?;
        let text = match self.encoding {
            _ if self.algorithm == Algorithm::Token => String::from_utf8(signature).ok()?,
            Encoding::Hex => const_hex::encode(signature),
            Encoding::Base64 => STANDARD.encode(signature),
            Encoding::Base64Url => URL_SAFE_NO_PAD_INDIFFERENT.encode(signature),
        };
        Some(format!("{}{text}", String::from_utf8_lossy(&self.prefix)))
    }
}

impl Candidates {
    #[inline]
    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends
            .iter()
            .scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }
}
