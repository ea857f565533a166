//! The arguments that describe a delivery, to be checked or sent.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use oncebox::verify::{Scheme, Secrets};
use oncebox::{BoxError, providers};

const MOST_SECRET_BYTES: u64 = 1 << 20;
const MOST_BODY_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A name from `oncebox providers`
    #[arg(long, value_name = "NAME")]
    provider: String,
    /// A file that holds one secret, public key or certificate; may be repeated
    #[arg(long, value_name = "FILE", num_args = 1..)]
    secret_file: Vec<PathBuf>,
    /// A provider's own setting: webhook_id for paypal, verify_token for meta
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    param: Vec<String>,
    /// The URL of the endpoint, with its query
    #[arg(long)]
    url: String,
    /// A header; may be repeated
    #[arg(long, value_name = "NAME: VALUE", num_args = 1..)]
    header: Vec<OsString>,
    /// A file that holds the exact body, or - for standard input
    #[arg(long, value_name = "FILE")]
    body_file: PathBuf,
    /// The time to use in place of this machine's clock
    #[arg(long, value_name = "UNIX_SECONDS")]
    now: Option<u64>,
}

/// The arguments, with their files read.
#[derive(Clone)]
pub struct Delivery {
    pub scheme: Scheme,
    pub secrets: Secrets,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub now: SystemTime,
}

impl Args {
    pub fn load(self) -> Result<Delivery, BoxError> {
        let mut scheme = providers::scheme(&self.provider)?;
        for param in &self.param {
            let (name, value) = param.split_once('=').ok_or("--param takes KEY=VALUE")?;
            scheme = scheme.param(name.trim(), value);
        }
        let mut headers = HeaderMap::new();
        for (number, line) in (1..).zip(&self.header) {
            // The line is not quoted, since it may hold a secret.
            let (name, value) = header(line.as_encoded_bytes()).ok_or_else(|| {
                format!("--header number {number} is not one line of `Name: value`")
            })?;
            headers.try_append(name, value)?;
        }
        let now = self.now.map_or(Some(SystemTime::now()), |seconds| {
            UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
        });
        Ok(Delivery {
            scheme,
            secrets: self.secret_file.iter().map(|path| secret(path)).collect::<Result<_, _>>()?,
            url: self.url.trim().into(),
            headers,
            body: read(&self.body_file, MOST_BODY_BYTES)?.into(),
            now: now.ok_or("--now is too far in the future")?,
        })
    }
}

impl Delivery {
    pub fn uri(&self) -> Result<Uri, BoxError> {
        match self.url.parse::<Uri>() {
            Ok(uri) if uri.scheme().is_some() => Ok(uri),
            Ok(_) => Err("--url must be whole, such as https://example.com/webhooks".into()),
            Err(error) => Err(format!("--url is no URL: {error}").into()),
        }
    }
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut halves = line.splitn(2, |&byte| byte == b':').map(<[u8]>::trim_ascii);
    Some((
        HeaderName::from_bytes(halves.next()?).ok()?,
        HeaderValue::from_bytes(halves.next()?).ok()?,
    ))
}

fn secret(path: &Path) -> Result<String, BoxError> {
    String::from_utf8(read(path, MOST_SECRET_BYTES)?)
        .map_err(|_| format!("{path:?} is not UTF-8 text: save it as UTF-8").into())
}

fn read(path: &Path, most: u64) -> Result<Vec<u8>, BoxError> {
    let source: io::Result<Box<dyn Read>> = match path.to_str() {
        Some("-") => Ok(Box::new(io::stdin())),
        _ => File::open(path).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(most + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= most => Ok(bytes),
        Ok(_) => Err(format!("{path:?} is over {} MiB", most >> 20).into()),
        Err(error) => Err(format!("cannot read {path:?}: {error}").into()),
    }
}
