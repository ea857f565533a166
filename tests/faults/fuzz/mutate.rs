//! A seeded mutation fuzzer.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::scaled;

/// What parsers branch on or overflow at, with `|` between.
const TOKENS: &[u8] =
    b"\"|\\|{|}|[|]|,|:|=|&|%|;|.|-|+|/|?|#|@| |\t|\r\n|\0|\xff|\xc3|\xef\xbb\xbf\
    |\xc4\xb0|\\u0000|\\ud800|\\u0069|%00|%ff|null|true|\"id\":|\"id\":1,|t=|v1=|v1,|0|-1|1e999|NaN\
    |4294967296|9223372036854775807|18446744073709551615|99999999999999999999|9999-12-31|+23:59";

pub struct Fuzzer {
    pub rng: StdRng,
    tokens: Vec<&'static [u8]>,
}

impl Fuzzer {
    pub fn new() -> Self {
        let tokens = TOKENS.split(|&byte| byte == b'|').collect();
        Self { rng: StdRng::seed_from_u64(1), tokens }
    }

    /// About `count` mutations of the `seeds`.
    pub fn inputs(seeds: &[&str], count: usize) -> impl Iterator<Item = Input> {
        let mut fuzzer = Self::new();
        seeds.iter().cycle().take(scaled(count)).map(move |seed| fuzzer.mutate(seed.as_bytes()))
    }

    pub fn mutate(&mut self, seed: &[u8]) -> Input {
        let (rng, mut bytes) = (&mut self.rng, seed.to_vec());
        for _ in 0..*[1, 1, 2, 3, 8].choose(rng).unwrap() {
            let start = rng.random_range(0..=bytes.len());
            let longest = *[0, 1, 4, 64].choose(rng).unwrap();
            let span = start..bytes.len().min(start + rng.random_range(0..=longest));
            let replacement = match rng.random_range(0..8) {
                0 => Vec::new(),
                1 => vec![rng.random()],
                2 => vec![rng.random_range(b'0'..=b'9')],
                3 => bytes[span.clone()].repeat(*[2, 3, 40].choose(rng).unwrap()),
                4 => {
                    bytes.truncate(span.end);
                    Vec::new()
                }
                _ => self.tokens.choose(rng).unwrap().to_vec(),
            };
            bytes.splice(span, replacement);
        }
        Input(bytes)
    }
}

/// Shows itself if the test fails while it is in scope.
pub struct Input(pub Vec<u8>);

impl Input {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    /// Without the bytes that no HTTP parser lets into a header.
    pub fn header(&self) -> http::HeaderValue {
        let allowed = self.0.iter().filter(|&&byte| byte == b'\t' || !byte.is_ascii_control());
        allowed.copied().collect::<Vec<u8>>().try_into().unwrap()
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input was b\"{}\"", self.0.escape_ascii());
        }
    }
}
