//! A provider's side of HTTP, kept as cheap as can be: it shares its cores with the contestant.

use std::net::SocketAddr;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use axum::serve::ListenerExt;
use hmac::{Hmac, KeyInit, Mac};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Where deliveries are posted.
pub const PATH: &str = "/webhooks/stripe";
/// What they are signed with.
pub const SECRET: &str = "whsec_benchmark0123456789abcdefghijklm";

/// Serves `app` on a free loopback port.
pub async fn serve(app: axum::Router) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok(address)
}

/// The `Stripe-Signature` header for `body`, as of now.
pub fn stripe_signature(body: &str) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    let tag = mac.chain_update(format!("{now}.")).chain_update(body).finalize().into_bytes();
    format!("t={now},v1={}", const_hex::encode(tag))
}

/// One kept-alive connection.
pub struct Sender {
    stream: TcpStream,
    answer: Vec<u8>,
}

impl Sender {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, answer: Vec::with_capacity(1024) })
    }

    /// Posts `body` to [`PATH`] with one more header. Any answer but 200 is an error.
    pub async fn post(&mut self, (name, value): (&str, &str), body: &str) -> Result<()> {
        let request = format!(
            "POST {PATH} HTTP/1.1\r\nhost: localhost\r\nuser-agent: Stripe/1.0\r\naccept: */*\r\n\
             content-type: application/json; charset=utf-8\r\ncontent-length: {}\r\n\
             {name}: {value}\r\n\r\n{body}",
            body.len(),
        );
        self.stream.write_all(request.as_bytes()).await?;
        self.answer.clear();
        while !self.is_answered()? {
            ensure!(self.stream.read_buf(&mut self.answer).await? > 0, "the server hung up");
        }
        Ok(())
    }

    fn is_answered(&self) -> Result<bool> {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head) = response.parse(&self.answer)? else {
            return Ok(false);
        };
        ensure!(response.code == Some(200), "{}", String::from_utf8_lossy(&self.answer));
        let length =
            response.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"));
        let length: usize = str::from_utf8(length.map_or(b"0", |header| header.value))?.parse()?;
        Ok(self.answer.len() >= head + length)
    }
}
